"""Looking at everything in a queue. What is not acknowledged goes back to its place afterwards.

Just after a crash or an election, a quorum queue counts only the part of its log that it has applied. A crash
ends the connection, so most counts wait for the rest only once on each. An election on another node does not,
so a caller that must miss nothing asks for an `exact` count, which waits each time.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator

from potatoq.core.storage.amqp.broker.locks import tries
from potatoq.core.storage.amqp.connection.channel import MAX_PREFETCH, Channel
from potatoq.core.storage.amqp.connection.codec import Arrival
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import survey

# A quorum queue answers nothing while it hands out, or takes back, a great many messages.
SECONDS_PER_MESSAGE = 0.001


def count(link: Link, queue: str, exact: bool = False) -> int:
    """How many messages the queue has. It waits for other readers, since what they hold is not counted."""
    ready = _count_when_free(link, queue)  # first, since a subscription makes another reader start again
    return _count_when_free(link, queue) if _catch_up(link, [queue], exact) else ready


def occupied(link: Link, queues: list[str], exact: bool = False) -> dict[str, int]:
    """Those of the queues that may have messages, in order and with rough counts. It waits for no reader."""
    found = survey(link, queues)
    if _catch_up(link, empty := [name for name, census in found.items() if not any(census)], exact):
        found |= survey(link, empty)
    return {name: census.ready for name, census in found.items() if any(census)}


def _count_when_free(link: Link, queue: str) -> int:
    attempts = tries(link, queue)
    next(attempts)
    while (census := link.confirming.census(queue)[queue]).consumers:
        next(attempts)
    return census.ready


def _catch_up(link: Link, queues: Iterable[str], exact: bool) -> bool:
    """Wait until the queues have applied their logs, and return whether any had to be asked.

    A subscription goes through the log, and so is answered only once all before it has been applied.
    """
    if not (behind := [name for name in queues if exact or name not in link.caught_up]):
        return False
    with link.channel() as channel:
        inbox: list[Arrival] = []
        for name in behind:
            channel.consume(name, inbox, 1)
        channel.sync()
    if not exact:  # which would leave the name of every holder's log here
        link.caught_up.update(behind)
    return True


@contextlib.contextmanager
def browse(
    link: Link, queue: str, expiring: bool = False, most: int | None = None
) -> Iterator[tuple[Channel, list[Arrival]]]:
    """Yield a channel with transactions, and the messages.

    Two readers at once would each get only a part, so when they meet they both try again.
    """
    timeout = link.timeout
    for _ in tries(link, queue):
        total = min(count(link, queue, exact=most is None), most or sys.maxsize)
        link.timeout += total * SECONDS_PER_MESSAGE
        try:
            with link.channel().with_transactions() as channel:
                if (arrivals := _take_all(channel, queue, total, expiring)) is not None:
                    yield channel, arrivals
                    return
        finally:
            link.timeout = timeout


def _take_all(channel: Channel, queue: str, total: int, expiring: bool) -> list[Arrival] | None:
    inbox: list[Arrival] = []
    starts = range(0, total, MAX_PREFETCH)
    for start in starts:
        channel.consume(queue, inbox, min(total - start, MAX_PREFETCH))
    heard_at = time.monotonic()
    while starts:
        seen = len(inbox)
        complete = channel.wait(lambda: len(inbox) >= total, 0.25)
        census = channel.census(queue)[queue]
        if census.consumers > len(starts):
            return None
        if complete:
            break
        if len(inbox) > seen or census.ready:
            heard_at = time.monotonic()
        elif time.monotonic() - heard_at > 0.25 + (total - seen) * SECONDS_PER_MESSAGE:
            return inbox[:] if expiring else None  # the rest went between the count and the subscription
    return inbox[:]
