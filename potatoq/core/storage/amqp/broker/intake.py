"""Getting messages out of a consumer's queues.

A subscription is fast, but the server keeps it topped up, and those messages would wait behind a slow task
while other workers idle. So a consumer subscribes while it waits or its tasks are quick, and else fetches.

Of many queues, the quiet ones are subscribed to for one message each, and stay so until a task proves slow.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence, Set

from potatoq.core.errors import MessageError
from potatoq.core.storage.amqp.broker.topology import RETURN, arguments_of, declare, is_quorum, is_temporary
from potatoq.core.storage.amqp.connection.channel import MAX_PREFETCH, Channel
from potatoq.core.storage.amqp.connection.codec import Arrival, decode
from potatoq.core.storage.ports.queues import MAX_BATCH_BYTES, QueueSpec

# RabbitMQ 4 drops a message that a quorum queue has delivered 20 times.
MAX_RETURNS = 8
MAX_FETCH = 64  # each takes a quorum queue a write to disk
QUICK_SECONDS = 0.1
QUICK_BATCHES = 3  # in a row, before the server may send ahead
FEW_QUEUES = 16  # up to this many, none counts as quiet
RECENT_BATCHES = 8  # a queue that is in two of so many is not quiet
RECOUNT_SECONDS = 0.001  # for each queue, between two counts of them all
PINNED_SECONDS = 45.0  # under the shortest consumer timeout that RabbitMQ supports


class Source:
    def __init__(self, queue: QueueSpec) -> None:
        arguments = arguments_of(queue)
        self.name = queue.name
        self.is_quorum = is_quorum(queue)
        self.inbox: list[Arrival] = []
        self.dealt: set[int] = set()  # the tags of a quorum queue's last batches
        self.tag = ""  # of its subscription, unless it is pinned
        self.prefetch = 0
        self.may_have_more = True  # than was fetched since it was last counted
        self.last_batch = -math.inf
        self.consumer_arguments = getattr(queue.entity, "consumer_arguments", None)
        # Losing its last consumer would delete this queue, or change who reads it.
        self.pinned = is_temporary(queue) or bool(
            {"x-expires", "x-single-active-consumer"} & arguments.keys()
        )


class Intake:
    def __init__(self, channel: Channel, queues: Sequence[QueueSpec]) -> None:
        self._channel = channel
        self._sources = deque(Source(queue) for queue in queues)
        self._loose = [source for source in self._sources if not source.pinned]
        self._batches = 0
        self._repeated: set[Source] = set()  # those that are not quiet
        self._recount_at = 0.0
        self._message_bytes = MAX_BATCH_BYTES  # in the last batch, on average
        self._wanted = 1.0  # the size of recent batches
        self._quick_batches = 0
        self._batch_at = self._pinned_since = time.monotonic()
        for queue, source in zip(queues, self._sources, strict=True):
            declare(channel, queue)
            channel.bind(queue.name, RETURN, queue.name)
            if source.pinned:
                channel.consume(source.name, source.inbox, 1, source.consumer_arguments)
        channel.sync()

    def has_any(self) -> bool:
        return any(source.inbox for source in self._sources)

    def subscribed(self) -> list[str]:
        return [source.name for source in self._sources if source.tag or source.pinned]

    @property
    def is_streaming(self) -> bool:
        return self._quick_batches >= QUICK_BATCHES

    def note_batch(self) -> None:
        self._quick_batches += 1
        self._batch_at = self._pinned_since = time.monotonic()

    def note_pause(self) -> None:
        self._quick_batches = 0

    def prepare(self, limit: int, copied: Set[str]) -> None:
        self._wanted = max(limit, self._wanted * 0.99)
        if time.monotonic() - self._batch_at > QUICK_SECONDS:
            self.note_pause()
        if self.is_streaming:
            self.listen(copied)

    def listen(self, copied: Set[str]) -> None:
        """Subscribe. `copied` names the queues of the messages that are copied and not yet acknowledged.

        A stream has three batches under way: those being taken, copied and sent.
        """
        busy = self._busy()
        batch = min(int(self._wanted), MAX_BATCH_BYTES // self._message_bytes)
        wanted = (3 * batch if self.is_streaming else batch) * FEW_QUEUES // max(len(busy), FEW_QUEUES)
        wanted = min(max(wanted, 1), MAX_PREFETCH)
        # Changing the prefetch takes a new subscription, so it follows `wanted` only roughly.
        if unfit := [
            each for each in busy if each.tag and not each.prefetch / 2 < wanted < each.prefetch * 1.5
        ]:
            self._cancel(unfit)
            self._channel.sync()
        # Messages of two subscriptions to a queue would not go back in order.
        if unheard := [each for each in self._loose if not (each.tag or each.inbox or each.name in copied)]:
            for each in unheard:
                each.prefetch = wanted if each in busy else 1
                each.tag = self._channel.consume(
                    each.name, each.inbox, each.prefetch, each.consumer_arguments
                )
            self._channel.sync()

    def _busy(self) -> Collection[Source]:
        return self._loose if len(self._loose) <= FEW_QUEUES else self._repeated

    def unsubscribe(self, quiet_too: bool = False) -> None:
        """Cancel subscriptions. Messages may still come until the channel's next wait."""
        busy = self._busy()
        self._cancel(
            [
                each
                for each in self._loose
                if each.tag and (quiet_too or each.inbox or each.prefetch > 1 or each in busy)
            ]
        )

    def _cancel(self, sources: list[Source]) -> None:
        if quorum := [each for each in sources if each.is_quorum]:
            counts = self._channel.census(*(each.name for each in quorum))
            for each in quorum:
                if counts[each.name].ready:
                    self._await_deliveries(each)
        for each in sources:
            self._channel.cancel(each.tag)
            each.tag, each.may_have_more = "", True

    def _await_deliveries(self, source: Source) -> None:
        """Wait for what is on its way. After a cancellation, RabbitMQ 3 would put it last in the queue."""
        taken = set(filter(self._channel.is_unsettled, source.dealt))
        self._channel.wait(lambda: len(taken | {each.tag for each in source.inbox}) >= source.prefetch, 0.5)

    def put_back(self, queues: Sequence[str], arrivals: Sequence[Arrival]) -> None:
        names = set(queues)
        for source in self._sources if arrivals else ():
            if source.name in names:
                pairs = zip(queues, arrivals, strict=True)
                source.inbox[:0] = [each for name, each in pairs if name == source.name]

    def release(self, quiet_too: bool) -> tuple[list[tuple[str, Arrival]], int, bool]:
        """Unsubscribe and hand back what came early.

        Returns those that may not be handed back again, how many came early, and whether the channel must be
        closed. Only that puts messages at the front of a quorum queue, in order, on every version.
        """
        self.unsubscribe(quiet_too)
        self._channel.sync()
        if overdue := time.monotonic() - self._pinned_since > PINNED_SECONDS:
            self._pinned_since = time.monotonic()
        count, at_limit, tags, must_close = 0, [], [], False
        for source in self._sources if overdue else self._loose:
            if source.tag:
                continue
            count += len(source.inbox)
            for arrival in source.inbox:
                if _returns_of(arrival) >= MAX_RETURNS:
                    at_limit.append((source.name, arrival))
                elif source.is_quorum:
                    must_close = True
                else:
                    tags.append(arrival.tag)
            source.inbox.clear()
        if tags:
            self._channel.nack(tags)
            self._channel.commit()
        return at_limit, count, must_close

    def take(self, limit: int) -> list[tuple[str, Arrival]]:
        """Up to `limit` messages, which the caller must acknowledge or put back."""
        unheard = [source for source in self._sources if not (source.pinned or source.tag)]
        if unheard and not any(source.inbox for source in unheard):
            self._fetch(unheard, most := min(limit, MAX_FETCH), self._count(unheard, most))
        return self._deal(limit)

    def _count(self, sources: list[Source], limit: int) -> dict[str, int]:
        """The messages ready in each. Of many queues, only the next that had some are counted every time."""
        if len(sources) > FEW_QUEUES:
            if (now := time.monotonic()) < self._recount_at:
                sources = [source for source in sources if source.may_have_more][: max(limit, FEW_QUEUES)]
            else:
                self._recount_at = now + RECOUNT_SECONDS * len(sources)
        counts = self._channel.census(*(source.name for source in sources))
        for source in sources:
            source.may_have_more = counts[source.name].ready > 0
        return {name: census.ready for name, census in counts.items()}

    def pick(self, is_wanted: Callable[[Arrival], bool]) -> list[tuple[str, Arrival]]:
        """Those that have come and are wanted, out of their turn. The caller must acknowledge them."""
        picked: list[tuple[str, Arrival]] = []
        for source in self._sources:
            if wanted := {each.tag: each for each in source.inbox if is_wanted(each)}:
                source.inbox[:] = [each for each in source.inbox if each.tag not in wanted]
                picked += [(source.name, each) for each in wanted.values()]
        return picked

    def take_ahead(self, limit: int) -> list[tuple[str, Arrival]]:
        return self._deal(limit) if self.is_streaming else []

    def fetch_from(self, line: str, limit: int) -> list[tuple[str, Arrival]]:
        self._fetch([source := Source(QueueSpec(line))], limit, {line: limit})
        return [(line, each) for each in source.inbox]

    def _fetch(self, sources: list[Source], limit: int, ready: dict[str, int]) -> None:
        """Fetch in rounds that double, since nothing tells the size of a message before it comes."""
        sources = [source for source in sources if ready.get(source.name)]
        rotation = deque(sources)
        while rotation and (have := sum(len(source.inbox) for source in sources)) < limit:
            if _size(each for source in sources for each in source.inbox) >= MAX_BATCH_BYTES:
                break
            for _ in range(min(max(have + 1, MAX_BATCH_BYTES // 4 // self._message_bytes), limit - have)):
                if rotation:
                    source = rotation.popleft()
                    self._channel.fetch(source.name, source.inbox)
                    ready[source.name] -= 1
                    rotation += [source] if ready[source.name] else []
            self._channel.sync()
            if have == sum(len(source.inbox) for source in sources):
                break  # others were quicker

    def _deal(self, limit: int) -> list[tuple[str, Arrival]]:
        """One from each queue in turn, going on next time from where this stops."""
        rotation = deque((source, iter(source.inbox)) for source in self._sources if source.inbox)
        batch: list[tuple[str, Arrival]] = []
        dealt = {source: 0 for source, _ in rotation}
        size = 0
        while rotation and len(batch) < limit and size < MAX_BATCH_BYTES:
            head = rotation.popleft()
            if arrival := next(head[1], None):
                last = head[0]
                batch.append((last.name, arrival))
                dealt[last] += 1
                size += len(arrival.body)
                rotation.append(head)
        if batch:
            for source, count in dealt.items():
                if source.is_quorum:
                    source.dealt = set(filter(self._channel.is_unsettled, source.dealt))
                    source.dealt.update(each.tag for each in source.inbox[:count])
                del source.inbox[:count]
            self._note_served([source for source, count in dealt.items() if count])
            self._sources.rotate(-self._sources.index(last) - 1)
            self._message_bytes = size // len(batch) + 1
            # A quorum queue serves what was handed back in the order that it came back. So until all of that
            # is gone, nothing is taken early that might have to be handed back again.
            if _returns_of(batch[-1][1]):
                self.note_pause()
        return batch

    def _note_served(self, sources: list[Source]) -> None:
        self._batches += 1
        since = self._batches - RECENT_BATCHES
        self._repeated = {
            each for each in (*self._repeated, *sources) if each.last_batch > since and not each.pinned
        }
        for each in sources:
            each.last_batch = self._batches


def _size(arrivals: Iterable[Arrival]) -> int:
    return sum(len(arrival.body) for arrival in arrivals)


def _returns_of(arrival: Arrival) -> int:
    """How often a quorum queue has had it back."""
    if arrival.redelivered and b"x-delivery-count" in arrival.properties:
        with contextlib.suppress(MessageError, TypeError, ValueError):
            return int(decode(arrival).headers.get("x-delivery-count", 0))
    return 0
