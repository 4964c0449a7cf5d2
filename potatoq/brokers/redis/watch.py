"""Waiting for a message without taking it.

Redis tells a connection with CLIENT TRACKING when a key that it has read changes, whoever changed it. It
tells it once for each read, so a busy consumer costs the senders nothing.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from potatoq.brokers.redis.server import Server, lua
from potatoq.drivers.polling import wait_for
from potatoq.drivers.redis import Argument, Link, Script
from potatoq.exceptions import StorageError, StorageRefused

POLL_WITHOUT_TRACKING = 0.025
_NEXT_DUE = Script(lua("next_due"))


class Watch:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._question: tuple[Argument, ...] = (0, 0)
        self._link: Link | None = None
        self._tracks = False

    def set_queues(self, names: Sequence[str]) -> None:
        options = self._server.options
        keys = [options.own_key(f"parked:{name}") for name in names]
        keys += [options.ready_key(name, step) for name in names for step in options.priority_steps]
        self._question = (len(keys), *keys, len(names))

    def wait(self, timeout: float, descriptors: Sequence[int]) -> None:
        deadline = time.monotonic() + timeout
        link = self._sound_link()
        while True:
            due_in = float(link.run(_NEXT_DUE, self._question))
            pause = min(due_in, deadline - time.monotonic())
            if pause <= 0 or link.has_unread():
                return
            if self._tracks or pause <= POLL_WITHOUT_TRACKING:
                wait_for([link.fileno(), *descriptors], pause)
                return
            if wait_for(descriptors, POLL_WITHOUT_TRACKING):
                return

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _sound_link(self) -> Link:
        if self._link:
            with contextlib.suppress(StorageError):
                while self._link.receive(0):  # old news, or else the end of the connection
                    pass
                return self._link
        return self._open()

    def _open(self) -> Link:
        link = self._link = self._server.redis.link()
        try:
            link.pipeline([("HELLO", 3), ("CLIENT", "TRACKING", "ON")])
            self._tracks = True
        except StorageRefused:
            self._tracks = False
        return link
