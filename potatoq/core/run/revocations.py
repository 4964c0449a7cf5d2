"""A worker's copy of the broker's revocations."""

from __future__ import annotations

import threading
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from typing import TYPE_CHECKING

from potatoq.core.control.revoking import CANCEL_PREFIX, LOST_PREFIX, PAUSES_CHANGED, stamp_keys
from potatoq.core.support.memory import release_memory

if TYPE_CHECKING:
    from potatoq.core.run.cancellations import Cancellations
    from potatoq.core.storage.ports import Broker

_RELOAD_AFTER = 3600.0  # so that what the broker has dropped leaves memory too
_MOST_RECENT = 10_000
WHOLE_HOLDER = 0  # in place of a seq


def fence_key(holder_id: str, seq: int) -> str:
    """The key that recovery revokes to take a message from a holder that may only be frozen."""
    return f"{LOST_PREFIX}{holder_id}:{seq}"


class Revocations:
    """Task ids and stamps are kept as 64-bit hashes, so that a million take 8 MB."""

    def __init__(self, broker: Broker, cancellations: Cancellations | None = None) -> None:
        self._broker, self._cancellations = broker, cancellations
        self._lock = threading.Lock()
        self._sorted = array("q")
        self._recent: set[int] = set()
        self._loaded_at = time.monotonic()
        self.fenced: dict[str, frozenset[int]] = {}  # the seqs that were taken from each holder
        self.mark = 0
        self.pause_notices = 0  # rises whenever the paused queues may have changed
        self.version = 0  # rises with each task or stamp that is added, and is 0 while there are none

    def refresh(self) -> None:
        self._read()
        if len(self._sorted) > _MOST_RECENT:  # reading that many takes several times their memory
            release_memory()

    def _read(self) -> None:
        with self._lock:
            is_reload = time.monotonic() - self._loaded_at > _RELOAD_AFTER
            mark, keys = self._broker.revocations.since(0 if is_reload else self.mark)
            if mark < self.mark:  # the broker was wiped, and counts from the start again
                mark, keys = self._broker.revocations.since(0)
                self.pause_notices += 1
            if is_reload:
                self._loaded_at = time.monotonic()
            self._add(keys, is_reload)
            self.mark = mark

    def add(self, keys: Iterable[str]) -> None:
        """Take note of keys at once, before the broker reports them."""
        with self._lock:
            self._add(keys, False)

    def _add(self, keys: Iterable[str], replaces: bool) -> None:
        hashes, fenced, cancelled = array("q"), dict[str, set[int]](), []
        for key in keys:
            holder_id, _, seq = key.rpartition(":")
            if key.startswith(LOST_PREFIX) and seq.isdecimal():
                fenced.setdefault(holder_id.removeprefix(LOST_PREFIX), set()).add(int(seq))
            elif key.startswith(CANCEL_PREFIX):
                cancelled.append(key.removeprefix(CANCEL_PREFIX))
            elif key == PAUSES_CHANGED:
                self.pause_notices += 1
            else:
                hashes.append(hash(key))
        if self._cancellations:
            self._cancellations.add(cancelled, replaces)
        known = {} if replaces else self.fenced
        self.fenced = known | {
            each: frozenset(seqs.union(known.get(each, ()))) for each, seqs in fenced.items()
        }
        if replaces or len(self._recent) + len(hashes) > _MOST_RECENT:
            earlier = () if replaces else (*self._sorted, *self._recent)
            self._sorted = array("q", sorted((*earlier, *hashes)))
            self._recent = set()
        else:
            self._recent.update(hashes)
        self.version += len(hashes)

    def covers(self, task_id: str | None, stamps: object = None) -> bool:
        keys = stamp_keys(stamps) if stamps and isinstance(stamps, dict) else ()
        return self._has(task_id) or any(map(self._has, keys))

    def _has(self, key: str | None) -> bool:
        if (hashed := hash(key)) in self._recent:
            return True
        known = self._sorted
        index = bisect_left(known, hashed)
        return index < len(known) and known[index] == hashed
