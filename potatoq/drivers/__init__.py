"""Connections to each kind of server, shared by brokers and result stores."""
