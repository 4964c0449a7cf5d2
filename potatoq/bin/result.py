from potatoq.cli.tasks import result

__all__ = ["result"]
