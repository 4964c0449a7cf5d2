"""Taking and settling messages, a batch in each round trip."""

from __future__ import annotations

import contextlib
import math
import time
from bisect import bisect_left
from collections.abc import Sequence
from itertools import count, repeat
from typing import Any

from potatoq.core.errors import StorageError
from potatoq.core.storage.ports.queues import MAX_BATCH_BYTES, Delivery, Holder, QueueSpec, Settlement
from potatoq.core.storage.redis.broker.exchanges import Exchanges
from potatoq.core.storage.redis.broker.journal import RedisJournal
from potatoq.core.storage.redis.broker.listener import Broadcasts
from potatoq.core.storage.redis.broker.server import Partition, Server, counted
from potatoq.core.storage.redis.broker.settling import label, settle_for, settlement_arguments
from potatoq.core.storage.redis.broker.standby import Standby
from potatoq.core.storage.redis.broker.watch import Watch
from potatoq.core.storage.redis.connection import Command

_FEW_QUEUES = 16  # up to this many, an exchange looks even at those that seem empty
JOURNAL_CHECK_SECONDS = 2.0


class Seqs:
    """The next seq of a holder, which its consumers on a cluster share."""

    next = 1


class RedisConsumer:
    """Consumes from one partition, which on a plain server is all there is."""

    acknowledge = flush = None

    def __init__(
        self,
        server: Server,
        exchanges: Exchanges,
        holder: Holder,
        queues: Sequence[QueueSpec],
        lease: float,
        partition: Partition | None = None,
        seqs: Seqs | None = None,
    ) -> None:
        self._server = server
        self._partition = partition = partition or server
        self._exchanges = exchanges
        self._holder = holder
        self._strategy = server.options.queue_order_strategy
        self._terms = (
            holder.id,
            holder.worker,
            holder.info,
            lease,
            MAX_BATCH_BYTES,
            int(self._strategy == "round_robin"),
            *counted(sorted(holder.ordered_tasks)),
        )
        self._steps = counted(server.options.priority_steps)
        self._seqs = seqs or Seqs()
        self._has_resumed = False
        self._calls = 0
        self._heard = 0  # the last call that was answered
        self._held: set[int] = set()
        self._may_have_strays = False
        self._check_journal_at = 0.0
        self.answered_at = self.took_at = -math.inf
        self.watch = Watch(partition)
        self.standby = Standby(partition, holder.id)
        self.broadcasts = Broadcasts(server, partition, exchanges, ())
        self.journal = RedisJournal(partition, holder.id)
        self.revocation_mark = 0
        self.set_queues(queues)

    @property
    def is_in_doubt(self) -> bool:
        """Whether it may hold messages that its caller does not know of. The next exchange puts them back."""
        return self._calls > self._heard or self._may_have_strays

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        deliveries = self.take(settlement, limit)
        self.standby.exchanged(took=bool(deliveries), is_full=len(deliveries) >= limit)
        return deliveries

    def take(self, settlement: Settlement, limit: int, only: list[str] | None = None) -> list[Delivery]:
        self.broadcasts.relay()
        if limit <= 0 or only:
            return self._exchange(settlement, only if only and limit > 0 else [], limit, self._steps)[0]
        positions = self.watch.candidates() if len(self.names) > _FEW_QUEUES else range(len(self.names))
        start = bisect_left(positions, self._turn)
        if len(positions) > (width := max(limit, _FEW_QUEUES)):
            # No message in the other queues can go before one that has the first priority and the next turn.
            nearest = [*positions[start : start + width], *positions[:width]][:width]
            if deliveries := self._serve(settlement, nearest, limit, (1, self._steps[1])):
                return deliveries
            settlement = Settlement()
        return self._serve(settlement, [*positions[start:], *positions[:start]], limit, self._steps)

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        return self._exchange(Settlement(), [line] if limit > 0 else [], limit, self._steps)[0]

    def release(self) -> bool:
        return True

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        wait_for_any([self], timeout, wake_fd)

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        self.queues = list(queues)
        names = list(dict.fromkeys(queue.name for queue in queues))
        self.names = sorted(names) if self._strategy == "sorted" else names
        self._turn = 0  # the position of the queue that is served next
        self.watch.set_queues(self.names)
        self.standby.set_queues(self.names)
        self._declared = False
        with contextlib.suppress(StorageError):
            self.broadcasts.relay()
        self.broadcasts.close()
        self.broadcasts = Broadcasts(self._server, self._partition, self._exchanges, queues)

    def close(self) -> None:
        try:
            with contextlib.suppress(StorageError):  # recovery finds the holder later
                if self.leave_queues():
                    settle_for(self._server, self._holder.id, Settlement())
        finally:
            self.disconnect()

    def leave_queues(self) -> bool:
        """Returns whether the server knows of the holder."""
        if self.is_in_doubt:
            self._exchange(Settlement(), [], 0, self._steps)
        if self._calls:
            self._partition.run("consumer", "show_waiting", *self._steps, *counted(self.names))
        return bool(self._calls)

    def disconnect(self) -> None:
        self.journal.close()
        self.standby.close()
        self.watch.close()
        self.broadcasts.close()

    def candidates(self) -> list[str]:
        """Its queues that are not known to be empty."""
        return [self.names[position] for position in self.watch.candidates()]

    def share_of(self, settlement: Settlement) -> Settlement | None:
        """The part that is about messages held here."""
        if not (held := self._held):
            return None
        return Settlement(
            [each for each in settlement.done if each.seq in held],
            [each for each in settlement.requeued if each.delivery.seq in held],
            [each for each in settlement.dead if each[0].seq in held],
        )

    def disown(self, deliveries: list[Delivery]) -> None:
        """These never reached the caller."""
        if strays := self._held.intersection(each.seq for each in deliveries):
            self._held -= strays
            self._may_have_strays = True

    def _serve(
        self, settlement: Settlement, positions: list[int], limit: int, steps: Command
    ) -> list[Delivery]:
        deliveries, served = self._exchange(
            settlement, [self.names[each] for each in positions], limit, steps
        )
        if served and self._strategy == "round_robin":
            self._turn = positions[served - 1] + 1
        return deliveries

    def _exchange(
        self, settlement: Settlement, names: list[str], limit: int, steps: Command
    ) -> tuple[list[Delivery], int]:
        """What was taken, and how many of the queues were served."""
        limit, seqs = max(limit, 0), self._seqs
        if not self._has_resumed:
            self._resume()
        if self._may_have_strays:
            self._partition.run("consumer", "release_all_but", self._holder.id, *counted(list(self._held)))
            self._may_have_strays = False
        first, journal, follows_failure = seqs.next, self.journal.serial, self._calls > self._heard
        if checks_journal := (now := time.monotonic()) >= self._check_journal_at:
            self._check_journal_at = now + JOURNAL_CHECK_SECONDS
        self._calls += 1
        seqs.next += limit  # a call that fails may have used them all
        self.revocation_mark, applied, noted, unknown, intact_journal, served, runs = self._partition.run(
            "consumer",
            "exchange",
            *(*self._terms, *steps, self._calls, self._heard, first, limit, int(checks_journal)),
            *counted(names),
            *settlement_arguments(settlement),
        )
        deliveries = _deliveries(runs, names, first)
        self._track(settlement, range(first, first + len(deliveries)))
        # A restart or a failover that lost the last calls still has what they settled as held.
        self._may_have_strays = 0 < applied != self._heard
        # What failed a call may have stalled the journal's connection too.
        if follows_failure or int(intact_journal or 0) != journal:
            self.journal.invalidate(journal)
        if unknown or not self._declared:  # a server that has lost the holder may have lost more
            self._declare()
        self._calls = self._heard = self._calls if noted else self._heard
        seqs.next = first + len(deliveries)
        self.answered_at = now
        if deliveries:
            self.took_at = now
        return deliveries, served

    def _resume(self) -> None:
        """Go on from where an earlier consumer for this holder stopped."""
        redis, options = self._partition.redis, self._partition.options
        key, held = options.own_key(f"holder:{self._holder.id}"), options.own_key(f"held:{self._holder.id}")
        (call, last), fields = redis.pipeline([("HMGET", key, "call", "last"), ("HKEYS", held)])
        self._held = {int(field.split()[0]) for field in fields}
        self._calls = self._heard = int(call or 0)
        self._seqs.next = max(self._seqs.next, int(last or 0) + 1)
        self._has_resumed = True

    def _track(self, settlement: Settlement, taken: range) -> None:
        held = self._held
        held.difference_update([each.seq for each in settlement.done])
        if settlement.requeued or settlement.dead:
            held.difference_update(each.delivery.seq for each in settlement.requeued)
            held.difference_update(delivery.seq for delivery, _ in settlement.dead)
        held.update(taken)

    def _declare(self) -> None:
        self._declared = False
        with contextlib.suppress(StorageError):  # a full server refuses, and must be drained all the same
            self._exchanges.declare(self.queues, again=True)
            self._declared = True


def wait_for_any(consumers: Sequence[RedisConsumer], timeout: float, wake_fd: int | None) -> None:
    descriptors, watching = [] if wake_fd is None else [wake_fd], []
    for each in consumers:
        descriptors += each.broadcasts.relay()
        if (standing_by := each.standby.descriptor()) is None:
            watching.append(each)
        else:
            descriptors.append(standing_by)
    Watch.wait([each.watch for each in watching], timeout, descriptors)
    for each in watching:
        each.standby.was_notified = each.watch.has_news()


def _deliveries(runs: list[Any], names: list[str], first: int) -> list[Delivery]:
    deliveries: list[Delivery] = []
    for index, step, payloads in runs:
        name, seqs = names[index], count(first + len(deliveries))
        deliveries += map(Delivery, seqs, repeat(name), payloads, repeat(label(step, name)))
    return deliveries
