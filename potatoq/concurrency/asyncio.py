from potatoq.concurrency.base import BasePool


class TaskPool(BasePool):
    """A coroutine for each slot."""
