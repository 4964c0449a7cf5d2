from potatoq.cli.multi import multi

__all__ = ["multi"]
