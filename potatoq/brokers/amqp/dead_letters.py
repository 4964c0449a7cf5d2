"""Dead letters, in one queue. Every call but `count` reads the whole of it."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator, Sequence

from potatoq.brokers.amqp import browse, stored
from potatoq.brokers.amqp.returning import due_of, payload_of
from potatoq.brokers.amqp.sender import publication_of
from potatoq.brokers.amqp.topology import DEAD, QUORUM, declare_shared, declare_target
from potatoq.brokers.ports.queues import DeadLetter, Outgoing
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.codec import Arrival, Publication, decode
from potatoq.drivers.amqp.errors import Rejection
from potatoq.drivers.amqp.server import Server
from potatoq.exceptions import MessageError

QUEUE_GONE = "no queue was there to take it"
QUEUE_FULL = "a full queue refused this message or one sent with it, so it may also be in its queue"


def letter_of(arrival: Arrival, reason: str, died_at: float) -> DeadLetter:
    """For a message that the server turned away. Its id must be the same each time it is read."""
    try:
        headers = decode(arrival).headers
    except MessageError:
        headers = {}
    task_id, name = (value if isinstance(value := headers.get(key), str) else None for key in ("id", "task"))
    digest = hashlib.sha256(f"{arrival.key} {task_id} {died_at}".encode(errors="replace") + arrival.body)
    return DeadLetter(
        digest.hexdigest()[:32], arrival.key, payload_of(arrival), reason, died_at, task_id, name
    )


def commit_keeping(channel: Channel, tasks: Sequence[Publication]) -> None:
    """Publish tasks and commit. If a queue turns one away, the rest stands and it becomes a dead letter."""
    for task in tasks:
        channel.publish(task)
    try:
        channel.commit()
        reason, strays = (
            QUEUE_GONE,
            [each for each in channel.returned if not each.key.startswith("potatoq.")],
        )
    except Rejection as error:
        if not error.commit_was_partial:
            raise
        reason = QUEUE_FULL  # the server does not say which
        strays = [Arrival(0, False, each.exchange, each.key, each.properties, each.body) for each in tasks]
    if strays:
        declare_shared(channel.link, DEAD, QUORUM)
        other = channel.link.confirming
        for stray in strays:
            other.publish(stored.write(DEAD, letter_of(stray, reason, time.time())))
        other.sync()


class AMQPDeadLetters:
    def __init__(self, server: Server) -> None:
        self._server = server

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Channel, dict[int, DeadLetter]]]:
        with self._server.borrow(fenced=True) as link:
            declare_shared(link, DEAD, QUORUM)
            with browse.browse(link, DEAD) as (channel, arrivals):
                yield channel, {arrival.tag: _read(arrival) for arrival in arrivals}

    def count(self) -> int:
        with self._server.borrow(fenced=True) as link:
            declare_shared(link, DEAD, QUORUM)
            return browse.count(link, DEAD)

    def page(self, offset: int, limit: int) -> list[DeadLetter]:
        with self._open() as (_, letters):
            newest_first = sorted(letters.values(), key=lambda letter: letter.died_at, reverse=True)
        return newest_first[offset : offset + limit]

    def get(self, letter_id: str) -> DeadLetter | None:
        with self._open() as (_, letters):
            return next((letter for letter in letters.values() if letter.id == letter_id), None)

    def resend(self, letter_id: str, message: Outgoing) -> bool:
        task = publication_of(message)
        with self._open() as (channel, letters):
            if tags := [tag for tag, letter in letters.items() if letter.id == letter_id]:
                declare_target(channel, message.queue)
                channel.ack(tags)
                commit_keeping(channel, [task])
            return bool(tags)

    def delete(self, letter_ids: Sequence[str]) -> int:
        wanted = set(letter_ids)
        return self._remove(lambda letter: letter.id in wanted)

    def expire(self, before: float) -> int:
        return self._remove(lambda letter: letter.died_at < before)

    def _remove(self, unwanted: Callable[[DeadLetter], bool]) -> int:
        with self._open() as (channel, letters):
            tags = [tag for tag, letter in letters.items() if unwanted(letter)]
            channel.ack(tags)
            channel.commit()
            return len(tags)


def _read(arrival: Arrival) -> DeadLetter:
    return stored.read(DEAD, arrival.body, DeadLetter) or letter_of(
        arrival, QUEUE_GONE, due_of(arrival) or 0.0
    )
