"""Revocations and rate limits."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Sequence

from potatoq.core.storage.amqp.broker.clock import Clock
from potatoq.core.storage.amqp.broker.shared_map import LockedMap, SharedMap
from potatoq.core.storage.amqp.connection.channel import Channel
from potatoq.core.storage.amqp.connection.codec import PERSISTENT, Arrival, Publication
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import Server
from potatoq.core.support.memory import release_memory

REVOKED = "potatoq.revoked"  # the shared map, and the exchange that announces each new mark
LARGE_MAP_BYTES = 2_000_000
TURN_MEMORY = 24 * 3600.0


class AMQPRevocations:
    def __init__(self, server: Server, clock: Clock) -> None:
        self._map = SharedMap(server, clock, REVOKED)

    @contextlib.contextmanager
    def _open(self, link: Link | None = None) -> Iterator[LockedMap]:
        with self._map.open(link) as shared:
            yield shared
        if shared.size > LARGE_MAP_BYTES:
            shared.discard()
            gc.collect()  # it empties Python's free lists, whose few objects pin the memory that the map took
            release_memory()

    def add(self, keys: Sequence[str], keep: float) -> None:
        with self._open() as shared:
            # By the clock, so that marks still rise after the queue has been lost.
            mark = max(shared.get("mark", 0) + 1, int(shared.now * 1000))
            shared.put("mark", mark)
            for key in keys:
                shared.put(f"key:{key}", mark, keep)
            shared.channel.declare_exchange(REVOKED, "fanout")
            shared.channel.publish(Publication(REVOKED, "", PERSISTENT, b"%d" % mark))

    def since(self, mark: int) -> tuple[int, list[str]]:
        with self._open() as shared:
            newer = shared.select(lambda key, added: added > mark or key == "mark")
        newest = newer.pop("mark", 0)
        return newest, [key.removeprefix("key:") for key in sorted(newer, key=newer.__getitem__)]

    def follow(self, channel: Channel, queue: str, inbox: list[Arrival]) -> int:
        """Have new marks arrive in `inbox`, through a queue of the caller's. Returns the newest so far."""
        channel.declare_exchange(REVOKED, "fanout")
        channel.bind(queue, REVOKED)
        channel.consume(queue, inbox, prefetch=None)
        channel.sync()
        with self._open(channel.link) as shared:
            return int(shared.select(lambda key, _: key == "mark").get("mark", 0))


class AMQPLimits:
    def __init__(self, server: Server, clock: Clock) -> None:
        self._map = SharedMap(server, clock, "potatoq.limits")

    def reserve(self, key: str, spacing: float) -> float:
        with self._map.open() as shared:
            turn: float = max(shared.now, shared.get(key, 0.0) + spacing)
            shared.put(key, turn, turn - shared.now + max(spacing, TURN_MEMORY))
            return turn - shared.now

    def acquire(self, key: str, spacing: float) -> float:
        with self._map.open() as shared:
            if (wait := float(shared.get(key, 0.0)) + spacing - shared.now) > 0:
                return wait
            shared.put(key, shared.now, spacing + TURN_MEMORY)
            return 0.0
