from potatoq.cli.worker import worker

__all__ = ["worker"]
