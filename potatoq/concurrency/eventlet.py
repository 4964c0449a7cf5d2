from potatoq.concurrency.base import BasePool


class TaskPool(BasePool):
    """An eventlet greenlet for each slot."""

    is_green = True
