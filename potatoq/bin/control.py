from potatoq.cli.remote import control, inspect, status

__all__ = ["control", "inspect", "status"]
