"""What a consumer keeps between calls, how it waits, and how it recovers from a call that failed.

Of the idle consumers of the same queues, only two watch them: each holds a seat, which is a lock, and hears
of every send. The others stand by. They are called when a watcher that runs out of room leaves messages
behind or was the last one. They also look now and then, in case the watchers have died or frozen.
"""

from __future__ import annotations

import contextlib
import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from potatoq.core.errors import StorageError
from potatoq.core.storage.ports.queues import Delivery, Holder, Journal, QueueSpec, Settlement
from potatoq.core.storage.sql.broker.queues import SQLHoldings, SQLQueues
from potatoq.core.storage.sql.connection import Listener
from potatoq.core.storage.waiting import wait_for


class SQLConsumer(ABC):
    acknowledge = flush = None
    journal: Journal | None = None

    def __init__(self, queues: SQLQueues, holder: Holder, specs: Sequence[QueueSpec], lease: float) -> None:
        self.revocation_mark = 0
        self._queues = queues
        self._holder_id = holder.id
        self._call: dict[str, Any] = {
            "holder": holder.id,
            "worker": holder.worker,
            "info": holder.info,
            "lease": lease,
            "call_number": time.time_ns(),
        }
        self._next_seq = 1
        self._received = 0
        self._last_call_failed = False
        self._seat: int | None = None
        self.set_queues(specs)

    @abstractmethod
    def _exchange(
        self, settlement: Settlement, names: list[str], limit: int, first_seq: int, recover: bool
    ) -> list[Delivery]: ...

    @abstractmethod
    def _seconds_until_due(self, names: list[str]) -> float: ...

    @abstractmethod
    def _listener(self) -> Listener:
        """Take a seat if one is free, and listen as a watcher or as one that stands by."""

    @abstractmethod
    def _vacate(self, seat: int) -> None:
        """Give up the seat, and call those that stand by if they are needed. The other seat is `seat ^ 1`."""

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        self._leave_seat()
        self._names = list(dict.fromkeys(queue.name for queue in queues))
        digest = hashlib.blake2b(repr(sorted(self._names)).encode(), digest_size=7).digest()
        self._first_seat = int.from_bytes(digest) * 2

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        if batch := self._numbered_exchange(settlement, self._names, limit):
            self._serve_last(batch[-1].queue)
        return batch

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        return self._numbered_exchange(Settlement(), [line], limit)

    def release(self) -> bool:
        return True  # a message keeps its id, and so its place

    def _numbered_exchange(self, settlement: Settlement, names: list[str], limit: int) -> list[Delivery]:
        recover, self._last_call_failed = self._last_call_failed, True
        first_seq = self._next_seq
        self._next_seq += limit  # the seqs of a failed call are never used again
        self._call["call_number"] += 1
        batch = self._exchange(settlement, names, limit, first_seq, recover)
        self._next_seq = first_seq + len(batch)
        if batch:
            self._received = batch[-1].seq
        self._last_call_failed = False
        if len(batch) == limit:
            self._leave_seat()
        return batch

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        deadline = time.monotonic() + timeout
        while True:
            listener = self._listener()
            if (pause := min(self._seconds_until_due(self._names), deadline - time.monotonic())) <= 0:
                return
            if listener.wait(pause, wake_fd) or time.monotonic() >= deadline or wait_for((wake_fd,), 0):
                return

    def close(self) -> None:
        self._leave_seat()
        # A holder that stays is found abandoned later. One whose call may yet arrive must stay, to refuse it.
        with contextlib.suppress(StorageError):
            if self._last_call_failed:
                self.exchange(Settlement(), 0)
            else:
                SQLHoldings(self._queues).settle(self._holder_id, Settlement())

    def _leave_seat(self) -> None:
        seat, self._seat = self._seat, None
        if seat is not None:
            with contextlib.suppress(StorageError):  # those that stand by also look by themselves
                self._vacate(seat)

    def _serve_last(self, name: str) -> None:
        """Rotate the queues so that this one comes last."""
        if len(self._names) > 1:
            after = self._names.index(name) + 1
            self._names = self._names[after:] + self._names[:after]
