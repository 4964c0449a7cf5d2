"""The first argument of every command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from potatoq.worker.control.pulse import Pulse
    from potatoq.worker.node import Node


class CommandState:
    """`node` is the worker, and `consumer` Celery's view of it. Commands may add values of their own."""

    def __init__(self, node: Node, pulse: Pulse) -> None:
        self.node = node
        self.pulse = pulse
        self.app = node.app
        self.hostname = node.hostname

    @property
    def consumer(self) -> Any:
        return self.node.consumer

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)
