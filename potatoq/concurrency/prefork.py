from potatoq.concurrency.base import BasePool


class TaskPool(BasePool):
    """A process for each slot."""
