from potatoq.concurrency.base import BasePool


class TaskPool(BasePool):
    """A gevent greenlet for each slot."""

    is_green = True
