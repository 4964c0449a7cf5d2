"""Numbering sends, so that the server can tell a repeat of one whose reply was lost."""

from __future__ import annotations

import os
from collections.abc import Hashable, Sequence

from potatoq.brokers.ports.queues import Outgoing

MAX_IN_DOUBT = 10_000

Ticket = tuple[str, int]  # a sender, and the last serial that it used


def _identity(messages: Sequence[Outgoing]) -> Hashable | None:
    tags = tuple((each.queue.name, each.message.properties.get("delivery_tag")) for each in messages)
    return hash(tags) if all(tag for _, tag in tags) else None


class Senders:
    """A sender makes one send at a time. If that fails, it is kept for the same messages alone."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._free: list[Ticket] = []
        self._in_doubt: dict[Hashable, Ticket] = {}

    def take(self, messages: Sequence[Outgoing]) -> Ticket:
        if self._pid != os.getpid():
            self._free, self._in_doubt, self._pid = [], {}, os.getpid()
        if self._in_doubt and (ticket := self._in_doubt.pop(_identity(messages), None)):
            return ticket
        try:
            return self._free.pop()
        except IndexError:
            return os.urandom(16).hex(), 0

    def succeeded(self, ticket: Ticket) -> None:
        self._free.append(ticket)

    def failed(self, ticket: Ticket, messages: Sequence[Outgoing]) -> None:
        if (identity := _identity(messages)) is not None:
            self._in_doubt[identity] = ticket
        if len(self._in_doubt) > MAX_IN_DOUBT:
            self._in_doubt.pop(next(iter(self._in_doubt.copy())), None)
