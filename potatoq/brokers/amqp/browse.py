"""Looking at everything in a queue. What is not acknowledged goes back to its place afterwards."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from potatoq.brokers.amqp.locks import tries
from potatoq.drivers.amqp.channel import MAX_PREFETCH, Channel
from potatoq.drivers.amqp.codec import Arrival
from potatoq.drivers.amqp.link import Link


def count(link: Link, queue: str) -> int:
    """Waits out any reader, whose messages would not be counted."""
    turns = tries(link, queue)
    next(turns)
    while (census := link.confirming.census(queue)[queue]).consumers:
        next(turns)
    return census.ready


@contextlib.contextmanager
def browse(link: Link, queue: str, expiring: bool = False) -> Iterator[tuple[Channel, list[Arrival]]]:
    """Gives a channel with transactions. Readers that meet would each see a part, so both try again."""
    for _ in tries(link, queue):
        total = count(link, queue)
        with link.channel().with_transactions() as channel:
            if (arrivals := _take_all(channel, queue, total, expiring)) is not None:
                yield channel, arrivals
                return


def _take_all(channel: Channel, queue: str, total: int, expiring: bool) -> list[Arrival] | None:
    inbox: list[Arrival] = []
    starts = range(0, total, MAX_PREFETCH)
    for start in starts:
        channel.consume(queue, inbox, min(total - start, MAX_PREFETCH))
    while starts:
        seen = len(inbox)
        complete = channel.wait(lambda: len(inbox) >= total, 0.25)
        census = channel.census(queue)[queue]
        if census.consumers > len(starts):
            return None
        if complete:
            break
        if len(inbox) == seen and not census.ready:
            return inbox[:] if expiring else None
    return inbox[:]
