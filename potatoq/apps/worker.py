from potatoq.worker import Worker

__all__ = ["Worker"]
