from potatoq.cli.migrate import migrate

__all__ = ["migrate"]
