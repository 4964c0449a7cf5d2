from potatoq.cli.shell import shell

__all__ = ["shell"]
