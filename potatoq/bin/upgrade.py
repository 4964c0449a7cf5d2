from potatoq.cli.upgrade import upgrade

__all__ = ["upgrade"]
