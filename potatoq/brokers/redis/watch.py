"""Waiting for a message without taking it.

Redis tells a connection with CLIENT TRACKING when a key that it has read changes, whoever changed it. It tells
it once for each read, so a busy consumer costs the senders nothing.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

from potatoq.brokers.redis.server import Server, counted
from potatoq.drivers.redis import Link, wait_readable
from potatoq.exceptions import StorageRefused

POLL_WITHOUT_TRACKING = 0.025


class Watch:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._steps = counted(server.options.priority_steps)
        self._link: Link | None = None
        self._tracks = False

    def wait(self, queues: Sequence[str], timeout: float, descriptors: Sequence[int]) -> None:
        deadline = time.monotonic() + timeout
        link = self._link if self._link and not self._link.closed else self._open()
        while True:
            due_in = float(self._server.run_on(link, "consumer", "next_due", *self._steps, *counted(queues)))
            pause = min(due_in, deadline - time.monotonic())
            if pause <= 0 or link.has_unread():
                return
            if self._tracks or pause <= POLL_WITHOUT_TRACKING:
                wait_readable([link.fileno(), *descriptors], pause)
                return
            if wait_readable(descriptors, POLL_WITHOUT_TRACKING):
                return

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _open(self) -> Link:
        link = self._link = self._server.redis.link()
        try:
            link.pipeline([("HELLO", 3), ("CLIENT", "TRACKING", "ON")])
            self._tracks = True
        except StorageRefused:
            self._tracks = False
        return link
