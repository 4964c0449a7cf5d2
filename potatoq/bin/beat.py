from potatoq.cli.beat import beat

__all__ = ["beat"]
