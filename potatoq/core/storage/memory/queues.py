"""Sending, taking and settling messages in memory, and dead letters."""

from __future__ import annotations

import heapq
import math
import selectors
import socket
from collections import deque
from collections.abc import Sequence

from potatoq.core.errors import StorageError
from potatoq.core.storage.memory.state import Held, MemoryState
from potatoq.core.storage.ports.queues import (
    MAX_BATCH_BYTES,
    DeadLetter,
    Delivery,
    Depth,
    Holder,
    Holding,
    Lease,
    Outgoing,
    Queues,
    QueueSpec,
    Settlement,
)


class MemoryJournal:
    def __init__(self, state: MemoryState, holder_id: str) -> None:
        self._state = state
        self._holder_id = holder_id
        self._held: Held | None = None

    def open(self, checkpoint: bytes) -> None:
        if held := self._state.holders.get(self._holder_id):
            self._held, held.journal, held.connection = held, [checkpoint], "open"

    def is_open(self) -> bool:
        return self._held is not None

    def append(self, entry: bytes) -> None:
        self._entries().append(entry)

    def replace(self, checkpoint: bytes) -> None:
        self._entries()[:] = [checkpoint]

    def close(self) -> None:
        if self._held:
            self._held.connection, self._held = "closed", None

    def _entries(self) -> list[bytes]:
        if self._held is None:
            raise StorageError("The journal is not open.")
        return self._held.journal


class MemoryConsumer:
    acknowledge = flush = None

    def __init__(self, state: MemoryState, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> None:
        self._state = state
        self._holder = holder
        self._lease = lease
        self._seq = 0
        self.revocation_mark = 0
        self.journal = MemoryJournal(state, holder.id)
        self.set_queues(queues)

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        return self._exchange(settlement, self._names, limit)

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        return self._exchange(Settlement(), deque([line]), limit)

    def release(self) -> bool:
        return True

    def _exchange(self, settlement: Settlement, names: deque[str], limit: int) -> list[Delivery]:
        state = self._state
        with state.lock:
            state.settle(self._holder.id, settlement)
            self.revocation_mark = state.revocation_mark
            held = state.holders.setdefault(self._holder.id, Held(self._holder))
            now = self._state.now()
            held.lease_end = now + self._lease
            for name in names:
                state.promote(state.queues[name], now)
            return self._take(held, names, limit)

    def _take(self, held: Held, names: deque[str], limit: int) -> list[Delivery]:
        batch: list[Delivery] = []
        size = empty_in_a_row = 0
        self._seq = max(self._seq, max(held.messages, default=0))
        while len(batch) < limit and size < MAX_BATCH_BYTES and empty_in_a_row < len(names):
            name = names[0]
            names.rotate(-1)
            if not (ready := self._state.queues[name].ready):
                empty_in_a_row += 1
                continue
            empty_in_a_row = 0
            stored = heapq.heappop(ready)
            self._seq += 1
            held.messages[self._seq] = name, stored
            batch.append(Delivery(self._seq, name, stored.payload))
            size += len(stored.payload)
        return batch

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        state = self._state
        waker, woken = socket.socketpair()
        with waker, woken, selectors.DefaultSelector() as selector:
            with state.lock:
                queues = [state.queues[name] for name in self._names]
                if any(queue.ready for queue in queues):
                    return
                next_due = min((queue.parked[0][0] for queue in queues if queue.parked), default=math.inf)
                state.waiters.add(waker)
            try:
                selector.register(woken, selectors.EVENT_READ)
                if wake_fd is not None:
                    selector.register(wake_fd, selectors.EVENT_READ)
                selector.select(min(timeout, next_due - self._state.now()))
            finally:
                with state.lock:
                    state.waiters.discard(waker)

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        self._names = deque(dict.fromkeys(queue.name for queue in queues))

    def close(self) -> None:
        self.journal.close()
        with self._state.lock:
            self._state.forget_if_empty(self._holder.id)


class MemoryQueues(Queues):
    def __init__(self, state: MemoryState) -> None:
        self._state = state

    def send(self, messages: Sequence[Outgoing]) -> None:
        with self._state.lock:
            self._state.send(messages)

    def consumer(self, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> MemoryConsumer:
        return MemoryConsumer(self._state, holder, queues, lease)

    def names(self) -> list[str]:
        with self._state.lock:
            return sorted(self._state.queues)

    def depth(self, queue: str) -> Depth:
        with self._state.lock:
            if (found := self._state.queues.get(queue)) is None:
                return Depth(0)
            self._state.promote(found, self._state.now())
            return Depth(len(found.ready), len(found.parked), found.ready[0].sent_at if found.ready else None)

    def ready(self, queue: str, limit: int) -> list[bytes]:
        with self._state.lock:
            found = self._state.queues.get(queue)
            return [stored.payload for stored in heapq.nsmallest(limit, found.ready if found else [])]

    def parked(self, queue: str, limit: int) -> list[tuple[float, bytes]]:
        with self._state.lock:
            found = self._state.queues.get(queue)
            soonest = heapq.nsmallest(limit, found.parked if found else [])
            return [(due, stored.payload) for due, stored in soonest]

    def purge(self, queue: str) -> int:
        with self._state.lock:
            found = self._state.queues.pop(queue, None)
            return len(found.ready) + len(found.parked) if found else 0

    def unpark(self) -> int:
        with self._state.lock:
            self._state.wake()
            return sum(self._state.promote(queue, math.inf) for queue in self._state.queues.values())


class MemoryHoldings:
    folder = None

    def __init__(self, state: MemoryState) -> None:
        self._state = state

    def expiring(self, within: float) -> list[Lease]:
        with self._state.lock:
            now, holders = self._state.now(), self._state.holders.values()
            leases = [Lease(held.holder, held.lease_end - now, held.connection) for held in holders]
            return [lease for lease in leases if lease.left < within]

    def of(self, holder_id: str) -> Holding:
        with self._state.lock:
            if (held := self._state.holders.get(holder_id)) is None:
                return Holding([])
            return Holding(held.deliveries(), list(held.journal), held.lease_end - self._state.now())

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        with self._state.lock:
            self._state.settle(holder_id, settlement)
            self._state.forget_if_empty(holder_id)


class MemoryDeadLetters:
    def __init__(self, state: MemoryState) -> None:
        self._state = state
        self._letters = state.dead_letters

    def keep(self, letter: DeadLetter) -> None:
        with self._state.lock:
            self._letters[letter.id] = letter

    def count(self) -> int:
        return len(self._letters)

    def page(self, offset: int, limit: int) -> list[DeadLetter]:
        with self._state.lock:
            letters = sorted(self._letters.values(), key=lambda letter: letter.died_at, reverse=True)
        return letters[offset : offset + limit]

    def get(self, letter_id: str) -> DeadLetter | None:
        return self._letters.get(letter_id)

    def resend(self, letter_id: str, message: Outgoing) -> bool:
        with self._state.lock:
            if letter_id not in self._letters:
                return False
            self._state.send([message])
            del self._letters[letter_id]
            return True

    def delete(self, letter_ids: Sequence[str]) -> int:
        with self._state.lock:
            return sum(self._letters.pop(letter_id, None) is not None for letter_id in letter_ids)

    def expire(self, before: float) -> int:
        with self._state.lock:
            return self.delete([letter.id for letter in self._letters.values() if letter.died_at < before])
