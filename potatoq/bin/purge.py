from potatoq.cli.queues import purge

__all__ = ["purge"]
