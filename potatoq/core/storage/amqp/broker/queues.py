"""Sending, and looking after queues and what is parked for them."""

from __future__ import annotations

import heapq
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from potatoq.core.storage.amqp.broker.browse import browse, occupied
from potatoq.core.storage.amqp.broker.consumer import AMQPConsumer
from potatoq.core.storage.amqp.broker.dead_letters import send_or_bury
from potatoq.core.storage.amqp.broker.delays import DELAY_QUEUES, due_of, payload_of, requeue_publication
from potatoq.core.storage.amqp.broker.sender import Sender
from potatoq.core.storage.amqp.connection.channel import Channel
from potatoq.core.storage.amqp.connection.codec import Arrival
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import probe, survey
from potatoq.core.storage.ports.queues import (
    LINE_PREFIX,
    Depth,
    Holder,
    Outgoing,
    Queues,
    QueueSpec,
    StagedSend,
)

if TYPE_CHECKING:
    from potatoq.core.storage.amqp.broker import AMQPBroker

# Reading a delay queue holds up its messages. So only the head of each is read, and when many messages are
# parked, reading takes at most a twentieth of the time.
SAMPLE = 1000
MANY_PARKED = 100
REST_FACTOR = 20
RECOUNT_SECONDS = 60  # while the levels' totals stay the same
UNPARK_BATCH = 1000


class AMQPQueues(Queues):
    def __init__(self, broker: AMQPBroker, sender: Sender) -> None:
        self._sender = sender
        self._broker = broker
        self._server = broker.server
        self._parked: Counter[str] = Counter()
        self._counted: tuple[dict[str, int], float] | None = None
        self._recount_at = 0.0

    def send(self, messages: Sequence[Outgoing]) -> None:
        self._sender.send(messages)

    def stage(self, messages: Sequence[Outgoing]) -> StagedSend:
        return self._sender.stage(messages)

    def set_apart(self, messages: Sequence[Outgoing]) -> Sequence[Outgoing]:
        return self._sender.set_apart(messages)

    def consumer(self, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> AMQPConsumer:
        return AMQPConsumer(self._broker, holder, queues, lease)

    def names(self) -> list[str]:
        registry = self._broker.registry
        with self._server.borrow(fenced=True) as link:
            listed = [name for name in registry.recent(link).queues if name not in DELAY_QUEUES]
            gone = set(listed) - survey(link, listed).keys()
            # A line is listed before it is made.
            registry.list_queues(
                link, [name for name in gone if not name.startswith(LINE_PREFIX)], exist=False
            )
        return [name for name in listed if name not in gone]

    def depth(self, queue: str) -> Depth:
        with self._server.borrow(fenced=True) as link:
            self._update_counts(link)
            census = probe(link, queue)
        return Depth(census.ready if census else 0, self._parked[queue])

    def _update_counts(self, link: Link) -> None:
        if (started := time.monotonic()) < self._recount_at:
            return
        levels = self._levels(link)
        if (levels, started // RECOUNT_SECONDS) != self._counted:
            self._parked, self._counted = (
                self._count_parked(link, levels),
                (levels, started // RECOUNT_SECONDS),
            )
        if self._parked.total() > MANY_PARKED:
            self._recount_at = started + (time.monotonic() - started) * REST_FACTOR

    def _count_parked(self, link: Link, levels: dict[str, int]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name, total in levels.items():
            with browse(link, name, expiring=True, most=SAMPLE) as (_, arrivals):
                scale = total / SAMPLE if len(arrivals) == SAMPLE else 1
                for queue, seen in Counter(each.key for each in arrivals).items():
                    counts[queue] += round(seen * scale)
        return counts

    def parked(self, queue: str, limit: int) -> list[tuple[float, bytes]]:
        with self._server.borrow(fenced=True) as link:
            found = [
                each for _, arrivals in self._read(link, SAMPLE) for each in arrivals if each.key == queue
            ]
        soonest = heapq.nsmallest(
            limit, ((due_of(each) or 0.0, each) for each in found), lambda pair: pair[0]
        )
        return [(due, payload_of(arrival)) for due, arrival in soonest]

    def purge(self, queue: str) -> int:
        count = 0
        with self._server.borrow(fenced=True) as link:
            for channel, arrivals in self._read(link):
                channel.ack(tags := [each.tag for each in arrivals if each.key == queue])
                channel.commit()
                count += len(tags)
            return count + (link.confirming.purge(queue) if probe(link, queue) else 0)

    def unpark(self) -> int:
        count = 0
        with self._server.borrow(fenced=True) as link:
            for channel, arrivals in self._read(link):
                for start in range(0, len(arrivals), UNPARK_BATCH):
                    batch = arrivals[start : start + UNPARK_BATCH]
                    tasks = [
                        requeue_publication(each.key, payload_of(each), time.time(), 0, None)
                        for each in batch
                    ]
                    send_or_bury(link, tasks)  # first, so that a crash cannot lose them
                    channel.ack([each.tag for each in batch])
                    channel.commit()
                count += len(arrivals)
        return count

    def _levels(self, link: Link, exact: bool = False) -> dict[str, int]:
        """The sizes of the delay queues that have messages, longest delay first, as messages move."""
        listed = set(self._broker.registry.read(link).queues)
        return occupied(link, [name for name in reversed(DELAY_QUEUES) if name in listed], exact)

    def _read(self, link: Link, most: int | None = None) -> Iterator[tuple[Channel, list[Arrival]]]:
        self._counted, self._recount_at = None, 0.0
        for name in self._levels(link, exact=most is None):
            with browse(link, name, expiring=True, most=most) as found:
                yield found
