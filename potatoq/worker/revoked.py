"""A process's copy of the broker's revocations."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from potatoq.app.control.revoking import LOST_PREFIX, STAMP_PREFIX
from potatoq.utils.functional import maybe_list

if TYPE_CHECKING:
    from potatoq.app.context import Context
    from potatoq.brokers.ports import Broker

_RELOAD_AFTER = 3600.0  # so that what the broker has dropped leaves memory too


def lost_key(holder_id: str, seq: int) -> str:
    """Recovery revokes this key before it reports a task of a holder that may only be frozen."""
    return f"{LOST_PREFIX}{holder_id}:{seq}"


class Revoked:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._refreshing = threading.Lock()
        self.keys: set[str] = set()  # of tasks and stamps
        self.lost: dict[str, frozenset[int]] = {}  # the seqs that were taken from each holder
        self.mark = 0
        self._loaded_at = time.monotonic()

    def refresh(self) -> None:
        with self._refreshing:
            reload = time.monotonic() - self._loaded_at > _RELOAD_AFTER
            mark, added = self._broker.revocations.since(0 if reload else self.mark)
            if mark < self.mark:  # the broker was wiped, and counts from the start again
                mark, added = self._broker.revocations.since(0)
            keys, lost = _sorted_out(added)
            if reload:
                self.keys, self.lost, self._loaded_at = keys, lost, time.monotonic()
            else:
                self.keys |= keys
                self.lost |= {holder: seqs.union(self.lost.get(holder, ())) for holder, seqs in lost.items()}
            self.mark = mark

    def __contains__(self, request: Context) -> bool:
        if request.id in self.keys:
            return True
        stamps = request.stamps if isinstance(request.stamps, dict) else {}
        return any(
            f"{STAMP_PREFIX}{header}={value}" in self.keys
            for header, values in stamps.items()
            for value in maybe_list(values) or ()
        )


def _sorted_out(added: list[str]) -> tuple[set[str], dict[str, frozenset[int]]]:
    keys, lost = set(), defaultdict(list)
    for key in added:
        holder_id, _, seq = key.removeprefix(LOST_PREFIX).rpartition(":")
        if key.startswith(LOST_PREFIX) and seq.isdecimal():
            lost[holder_id].append(int(seq))
        else:
            keys.add(key)
    return keys, {holder_id: frozenset(seqs) for holder_id, seqs in lost.items()}
