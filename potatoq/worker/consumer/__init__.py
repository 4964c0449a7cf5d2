"""The consumer, and its parts for a bootstep's `requires`. They are up before any of a project's steps."""

from potatoq.bootsteps import Step
from potatoq.worker.consumer.consumer import Consumer

__all__ = ["Connection", "Consumer", "Control", "Events", "Heart", "Tasks"]


class Connection(Step):
    """`consumer.connection`."""


class Control(Step):
    """Remote control."""


class Events(Step):
    """`consumer.event_dispatcher`."""


class Heart(Step):
    """The heartbeat."""


class Tasks(Step):
    """`consumer.task_consumer` and `consumer.qos`."""
