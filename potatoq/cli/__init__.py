"""The `potatoq` command."""
