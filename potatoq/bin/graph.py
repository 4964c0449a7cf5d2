from potatoq.cli.graph import graph

__all__ = ["graph"]
