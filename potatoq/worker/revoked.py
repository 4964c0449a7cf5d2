"""A process's copy of the broker's revocations."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from potatoq.utils.functional import maybe_list

if TYPE_CHECKING:
    from potatoq.app.context import Context
    from potatoq.brokers.ports import Broker

_RELOAD_AFTER = 3600.0  # so that what the broker has dropped leaves memory too


def lost_key(holder_id: str, seq: int) -> str:
    """Recovery revokes this key when it takes a started task from a holder that may only be frozen."""
    return f"lost:{holder_id}:{seq}"


class Revoked:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.keys: set[str] = set()
        self.mark = 0
        self._loaded_at = time.monotonic()

    def refresh(self) -> None:
        reload = time.monotonic() - self._loaded_at > _RELOAD_AFTER
        mark, keys = self._broker.revocations.since(0 if reload else self.mark)
        if mark < self.mark:  # the broker was wiped, and counts from the start again
            mark, keys = self._broker.revocations.since(0)
        if reload:
            self.keys, self._loaded_at = set(keys), time.monotonic()
        else:
            self.keys.update(keys)
        self.mark = mark

    def __contains__(self, request: Context) -> bool:
        if request.id in self.keys:
            return True
        stamps = request.stamps if isinstance(request.stamps, dict) else {}
        return any(
            f"stamp:{header}={value}" in self.keys
            for header, values in stamps.items()
            for value in maybe_list(values) or ()
        )
