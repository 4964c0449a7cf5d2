"""Getting messages out of a consumer's queues.

A subscription is fast, but the server keeps it topped up, and those messages would wait behind a slow task
while other workers idle. So a consumer subscribes while it waits or its tasks are quick, and else fetches.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterable, Sequence

from potatoq.brokers.amqp.topology import RETURN, arguments_of, declare, is_temporary, refuses_when_full
from potatoq.brokers.ports.queues import MAX_BATCH_BYTES, QueueSpec
from potatoq.drivers.amqp.channel import MAX_PREFETCH, Channel
from potatoq.drivers.amqp.codec import Arrival, decode
from potatoq.exceptions import MessageError

# RabbitMQ 4 drops a message that a quorum queue has delivered 20 times.
MAX_RETURNS = 8


class Source:
    def __init__(self, queue: QueueSpec) -> None:
        arguments = arguments_of(queue)
        self.name = queue.name
        self.inbox: list[Arrival] = []
        self.tag: str | None = None
        self.consumer_arguments = getattr(queue.entity, "consumer_arguments", None)
        # Losing its last consumer would delete this queue, or change who reads it.
        self.pinned = is_temporary(queue) or bool(
            {"x-expires", "x-single-active-consumer"} & arguments.keys()
        )


class Intake:
    def __init__(self, channel: Channel, queues: Sequence[QueueSpec]) -> None:
        self.prefetch = 0  # of each subscription that is not pinned; 0 while there are none
        self._channel = channel
        self._sources = deque(Source(queue) for queue in queues)
        self._loose = [source for source in self._sources if not source.pinned]
        # The rest of a batch could not go back to a full queue.
        self._one_at_a_time = any(map(refuses_when_full, queues))
        self._message_bytes = 1
        for queue, source in zip(queues, self._sources, strict=True):
            declare(channel, queue)
            channel.bind(queue.name, RETURN, queue.name)
            if source.pinned:
                channel.consume(source.name, source.inbox, 1, source.consumer_arguments)
        channel.sync()

    def has_any(self) -> bool:
        return any(source.inbox for source in self._sources)

    def subscribe(self, wanted: int) -> None:
        """Changing the prefetch takes new subscriptions, so it follows `wanted` only roughly."""
        wanted = max(min(wanted, MAX_BATCH_BYTES // self._message_bytes, MAX_PREFETCH), 1)
        if self.prefetch / 3 < wanted < self.prefetch * 1.5:
            return
        self.unsubscribe()
        for source in self._loose:
            source.tag = self._channel.consume(source.name, source.inbox, wanted, source.consumer_arguments)
        self.prefetch = wanted
        self._channel.sync()

    def unsubscribe(self) -> None:
        """Messages may still come until the channel's next wait."""
        for source in self._loose:
            if source.tag:
                self._channel.cancel(source.tag)
                source.tag = None
        self.prefetch = 0

    def release(self, pinned_too: bool = False) -> list[tuple[str, Arrival]]:
        """Unsubscribe, and hand back all that came early, except those that must not be delivered again."""
        self.unsubscribe()
        self._channel.sync()
        worn, tags = [], []
        for source in self._sources if pinned_too else self._loose:
            for arrival in source.inbox:
                if _is_worn(arrival):
                    worn.append((source.name, arrival))
                else:
                    tags.append(arrival.tag)
            source.inbox.clear()
        if tags:
            self._channel.nack(tags)
            self._channel.commit()
        return worn

    def take(self, limit: int) -> list[tuple[str, Arrival]]:
        """The caller must acknowledge them."""
        limit = 1 if self._one_at_a_time else limit
        if not self.prefetch:
            self._fetch(limit)
        return self._deal(limit)

    def _fetch(self, limit: int) -> None:
        """In rounds that double, since nothing tells the size of a message before it comes."""
        counts = self._channel.census(*(source.name for source in self._loose))
        ready = {name: census.ready for name, census in counts.items() if census.ready}
        turns = deque(source for source in self._sources if source.name in ready)
        while turns and (have := sum(len(source.inbox) for source in self._sources)) < limit:
            if _size(each for source in self._loose for each in source.inbox) >= MAX_BATCH_BYTES:
                break
            for _ in range(min(have + 1, limit - have)):
                if turns:
                    source = turns.popleft()
                    self._channel.fetch(source.name, source.inbox)
                    ready[source.name] -= 1
                    turns += [source] if ready[source.name] else []
            self._channel.sync()
            if have == sum(len(source.inbox) for source in self._sources):
                break  # others were quicker

    def _deal(self, limit: int) -> list[tuple[str, Arrival]]:
        """One from each queue in turn, going on next time from where this stops."""
        turns = deque((source, iter(source.inbox)) for source in self._sources if source.inbox)
        batch: list[tuple[str, Arrival]] = []
        dealt = dict.fromkeys(self._sources, 0)
        size = 0
        while turns and len(batch) < limit and size < MAX_BATCH_BYTES:
            turn = turns.popleft()
            if arrival := next(turn[1], None):
                last = turn[0]
                batch.append((last.name, arrival))
                dealt[last] += 1
                size += len(arrival.body)
                turns.append(turn)
        if batch:
            for source, count in dealt.items():
                del source.inbox[:count]
            self._sources.rotate(-self._sources.index(last) - 1)
            self._message_bytes = size // len(batch) + 1
        return batch


def _size(arrivals: Iterable[Arrival]) -> int:
    return sum(len(arrival.body) for arrival in arrivals)


def _is_worn(arrival: Arrival) -> bool:
    if arrival.redelivered and b"x-delivery-count" in arrival.properties:
        with contextlib.suppress(MessageError, TypeError):
            return bool(decode(arrival).headers.get("x-delivery-count", 0) >= MAX_RETURNS)
    return False
