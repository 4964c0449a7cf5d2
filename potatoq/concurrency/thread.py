from potatoq.concurrency.base import BasePool


class TaskPool(BasePool):
    """A thread for each slot."""
