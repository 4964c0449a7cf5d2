"""Consuming from a cluster: a plain consumer for each partition, with one holder and one run of seqs."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Sequence

from potatoq.core.errors import StorageError
from potatoq.core.storage import lines
from potatoq.core.storage.ports.queues import MAX_BATCH_BYTES, Delivery, Holder, QueueSpec, Settlement
from potatoq.core.storage.redis.broker.consumer import RedisConsumer, Seqs, wait_for_any
from potatoq.core.storage.redis.broker.exchanges import Exchanges
from potatoq.core.storage.redis.broker.server import Partition, Server
from potatoq.core.storage.redis.broker.settling import settle_for

_FEW_PARTITIONS = 2  # up to this many, an exchange asks even those that seem empty
_RENEW_SECONDS = 0.5
_SPLITS_SECONDS = 1.0

Visit = tuple[RedisConsumer, list[str] | None]  # and the queues to take from; None for all of its own


class SpreadConsumer:
    """See holdings.py for what is kept where."""

    acknowledge = flush = None

    def __init__(
        self, server: Server, exchanges: Exchanges, holder: Holder, queues: Sequence[QueueSpec], lease: float
    ) -> None:
        self._server, self._exchanges, self._holder, self._lease = server, exchanges, holder, lease
        self._seqs = Seqs()
        self._parts: dict[Partition, RedisConsumer] = {}
        self._first = self._part(server)
        journaled = self._part(server.partition_for(holder.id))
        self.journal = journaled.journal
        self._vital = dict.fromkeys([self._first, journaled])
        self._splits: dict[str, list[Partition]] = {}
        self._splits_at = -math.inf
        self.revocation_mark = 0
        self.set_queues(queues)

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        self._follow_splits()
        started = time.monotonic()
        taken = self._exchange(settlement, self._visits(), limit)
        for part in self._serving:
            part.standby.exchanged(took=part.took_at >= started, is_full=len(taken) >= limit)
        return taken

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        self._follow_splits()
        partitions = self._partitions_of(lines.queue_of(line))
        partitions.sort(key=lambda each: self._part(each).took_at)
        return self._exchange(Settlement(), ((self._part(each), [line]) for each in partitions), limit)

    def release(self) -> bool:
        return True

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        wait_for_any(self._serving, min(timeout, _SPLITS_SECONDS), wake_fd)

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        self._queues = list(queues)
        if self._server.options.queue_order_strategy == "sorted":
            self._queues.sort(key=lambda queue: queue.name)
        shares: dict[RedisConsumer, list[QueueSpec]] = {part: [] for part in self._parts.values()}
        self._order: list[tuple[RedisConsumer, str]] = []
        for queue in self._queues:
            for part in map(self._part, self._partitions_of(queue.name)):
                shares.setdefault(part, []).append(queue)
                self._order.append((part, queue.name))
        for part, share in shares.items():
            if share != part.queues:
                part.set_queues(share)
        self._serving = [part for part, share in shares.items() if share]

    def close(self) -> None:
        try:
            with contextlib.suppress(StorageError):  # recovery finds the holder later
                if any([part.leave_queues() for part in self._parts.values()]):  # noqa: C419
                    settle_for(self._server, self._holder.id, Settlement())
        finally:
            for part in self._parts.values():
                part.disconnect()

    def _part(self, partition: Partition) -> RedisConsumer:
        if partition not in self._parts:
            self._parts[partition] = RedisConsumer(
                self._server, self._exchanges, self._holder, (), self._lease, partition, self._seqs
            )
        return self._parts[partition]

    def _partitions_of(self, queue: str) -> list[Partition]:
        return list(dict.fromkeys([*self._server.partitions_for(queue), *self._splits.get(queue, ())]))

    def _follow_splits(self) -> None:
        if (now := time.monotonic()) > self._splits_at + _SPLITS_SECONDS:
            splits, self._splits_at = self._server.splits(), now
            if splits != self._splits:
                self._splits = splits
                self.set_queues(self._queues)

    def _visits(self) -> Iterator[Visit]:
        """Where to take messages, the best place first."""
        parts = sorted(self._serving, key=lambda part: part.took_at)
        is_few = len(parts) <= _FEW_PARTITIONS
        if self._server.options.queue_order_strategy == "round_robin":
            yield from ((part, None) for part in parts if is_few or part.watch.candidates())
            return
        found = {part: set(part.names if is_few else part.candidates()) for part in parts}
        wanted = [(part, name) for part, name in self._order if name in found[part]]
        for name, places in itertools.groupby(wanted, key=lambda each: each[1]):
            yield from ((part, [name]) for part, _ in sorted(places, key=lambda each: each[0].took_at))

    def _exchange(self, settlement: Settlement, visits: Iterator[Visit], limit: int) -> list[Delivery]:
        taken: list[Delivery] = []
        try:
            for part in self._serving:
                part.broadcasts.relay()
            self._renew()  # first, so that a holder has a lease before it holds anything
            shares = {part: share for part in self._parts.values() if (share := part.share_of(settlement))}
            # What is put back must be there before a message behind it can be taken.
            for part in [part for part, share in shares.items() if share.requeued]:
                part.take(shares.pop(part), 0)
            room = MAX_BATCH_BYTES
            while len(taken) < limit and room > 0 and (visit := next(visits, None)):
                part, names = visit
                batch = part.take(shares.pop(part, Settlement()), limit - len(taken), names)
                room -= sum(len(each.payload) for each in batch)
                taken += batch
            for part, share in shares.items():
                part.take(share, 0)
            mark = self._server.redis.call("GET", self._server.options.own_key("revocation-mark"))
        except BaseException:
            for part in self._parts.values():
                part.disown(taken)
            self.journal.invalidate(self.journal.serial)  # its connection may have stalled too
            raise
        self.revocation_mark = int(mark or 0)
        return taken

    def _renew(self) -> None:
        """The other partitions' leases count for nothing, but each that runs out makes work for the sweep."""
        now = time.monotonic()
        for part in self._parts.values():
            lasts = min(_RENEW_SECONDS, self._lease / 100) if part in self._vital else self._lease / 3
            if part.is_in_doubt or now - part.answered_at > lasts:
                part.take(Settlement(), 0)
