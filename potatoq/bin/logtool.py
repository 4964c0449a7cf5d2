from potatoq.cli.logtool import logtool

__all__ = ["logtool"]
