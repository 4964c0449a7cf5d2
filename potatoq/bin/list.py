from potatoq.cli.queues import list_

__all__ = ["list_"]
