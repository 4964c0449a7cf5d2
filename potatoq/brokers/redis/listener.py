"""A connection that is subscribed to channels."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from potatoq.brokers.redis.server import Server
from potatoq.exceptions import StorageError


class Published(NamedTuple):
    pattern: str
    channel: str
    payload: bytes


class Listener:
    def __init__(self, server: Server, patterns: Sequence[str]) -> None:
        self._patience = server.timeout
        self._url = server.redis.url
        self.link = server.redis.link()
        self.link.call("PSUBSCRIBE", *patterns)  # one command, so the first answer vouches for them all
        self._heard_at = time.monotonic()
        self._asked_at: float | None = None

    def receive(self, timeout: float) -> list[Published]:
        deadline = time.monotonic() + timeout
        while True:
            replies = self.link.receive(min(deadline - time.monotonic(), self._patience))
            self._check_pulse(heard=bool(replies))
            published = [
                Published(reply[1].decode(), reply[2].decode(errors="replace"), reply[3])
                for reply in replies
                if reply[0] == b"pmessage"
            ]
            if published or time.monotonic() >= deadline:
                return published

    def _check_pulse(self, heard: bool) -> None:
        """A quiet channel and a dead connection look alike, until a PING goes unanswered."""
        now = time.monotonic()
        if heard:
            self._heard_at, self._asked_at = now, None
        elif self._asked_at is None:
            if now - self._heard_at >= self._patience:
                self._asked_at = now
                self.link.send("PING")
        elif now - self._asked_at >= self._patience:
            self.link.close()
            raise StorageError(f"{self._url} did not answer within {self._patience:g} s")
