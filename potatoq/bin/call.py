from potatoq.cli.tasks import call

__all__ = ["call"]
