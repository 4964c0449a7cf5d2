from potatoq.concurrency.base import BasePool


class TaskPool(BasePool):
    """One slot, on the main thread."""
