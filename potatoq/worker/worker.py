from potatoq.worker.controller import WorkController

__all__ = ["WorkController"]
