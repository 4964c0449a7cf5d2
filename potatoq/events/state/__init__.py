"""The workers and tasks of a cluster, pieced together from its events."""

from potatoq.events.state.cluster import State
from potatoq.events.state.task import Task
from potatoq.events.state.worker import Worker, heartbeat_expires

__all__ = ["State", "Task", "Worker", "heartbeat_expires"]
