"""Publishing tasks, with one wait for all their confirmations."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial

from potatoq.brokers.amqp.roster import Roster
from potatoq.brokers.amqp.topology import declare_target, is_temporary
from potatoq.brokers.ports.queues import Outgoing, QueueSpec, StagedSend
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.codec import Arrival, Publication, encode_properties
from potatoq.drivers.amqp.errors import Unanswered
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import Server
from potatoq.exceptions import StorageError, StorageRefused

# A slow or blocked server still takes a message after its sender's timeout. So for this long, and for as long
# as the server says that it is blocked, trying again only goes on waiting.
PATIENCE = 30.0
MAX_UNFINISHED = 256


def publication_of(outgoing: Outgoing) -> Publication:
    message, queue = outgoing.message, outgoing.queue
    route = message.properties.get("delivery_info")
    properties = encode_properties(message)
    if not (route and route.get("exchange")):
        return Publication("", queue.name, properties, message.body, True)
    to_whoever_listens = queue.exchange_type == "fanout" and route["exchange"] == queue.exchange
    key = route.get("routing_key") or ""
    return Publication(route["exchange"], key, properties, message.body, not to_whoever_listens)


class Attempt:
    """How far a list of messages has got, so that sending it again repeats as little as it can."""

    def __init__(self, messages: Sequence[Outgoing]) -> None:
        self.messages = messages
        self.tasks = [publication_of(each) for each in messages]  # not known to be in a queue
        self.channel: Channel | None = None  # on which they await their confirmations
        self.first = 0
        self.sent_at = self.tried_at = 0.0

    def publish(self, channel: Channel) -> None:
        self.channel, self.first, self.sent_at = channel, channel.published + 1, time.monotonic()
        for task in self.tasks:
            channel.publish(task)
        channel.link.flush()

    def finish(self, channel: Channel) -> None:
        """Only what no queue was there to take is left."""
        channel.sync(stay=True)
        self.channel, self.tasks, channel.returned = None, [_again(each) for each in channel.returned], []

    def give_up(self) -> None:
        if channel := self.channel:
            numbered = enumerate(self.tasks, self.first)
            self.tasks = [task for number, task in numbered if not channel.was_accepted(number)]
            self.tasks += map(_again, channel.returned)
            self.channel = None
            channel.link.close()


class Sender:
    def __init__(self, server: Server, roster: Roster, confirm: bool) -> None:
        self._server = server
        self._roster = roster
        self._confirm = confirm
        self._unfinished: dict[int, Attempt] = {}  # by the identity of their first message

    def send(self, messages: Sequence[Outgoing]) -> None:
        if messages:
            self._try((self._unfinished and self._resume(messages)) or Attempt(messages), None)

    def stage(self, messages: Sequence[Outgoing]) -> StagedSend:
        return partial(self._try, Attempt(messages))

    def _try(self, attempt: Attempt, meanwhile: Callable[[], None] | None) -> None:
        try:
            self._send(attempt, meanwhile)
        except StorageError as error:
            if not isinstance(error, Unanswered):
                attempt.give_up()
            attempt.tried_at = time.monotonic()
            self._unfinished[id(attempt.messages[0])] = attempt
            raise

    def _resume(self, messages: Sequence[Outgoing]) -> Attempt | None:
        attempt, now = self._unfinished.pop(id(messages[0]), None), time.monotonic()
        for age, (key, other) in enumerate(reversed(list(self._unfinished.items()))):
            if (age >= MAX_UNFINISHED or now - other.tried_at > PATIENCE) and self._unfinished.pop(
                key, None
            ) is other:
                other.give_up()
        if attempt is None or list(map(id, attempt.messages)) != list(map(id, messages)):
            return None
        if attempt.channel and not attempt.channel.link.blocked and now - attempt.sent_at > PATIENCE:
            attempt.give_up()
        return attempt

    def _send(self, attempt: Attempt, meanwhile: Callable[[], None] | None) -> None:
        queues = {each.queue.name: each.queue for each in attempt.messages}
        with self._server.borrow(again=attempt.channel.link if attempt.channel else None) as link:
            if not link.declared.issuperset(queues):
                self._declare(link, [queue for name, queue in queues.items() if name not in link.declared])
            self._publish(link, attempt, meanwhile)
            if attempt.tasks:
                self._declare(link, list(queues.values()))  # one may have been deleted since
                self._publish(link, attempt)
        if strays := attempt.tasks:
            raise StorageRefused(
                f"RabbitMQ at {link.url} has no queue for {len(strays)} message(s) sent to exchange "
                f"{strays[0].exchange!r} with routing key {strays[0].key!r}. Bind one in task_queues."
            )

    def _publish(self, link: Link, attempt: Attempt, meanwhile: Callable[[], None] | None = None) -> None:
        if (channel := attempt.channel) is None:
            attempt.publish(channel := link.confirming if self._confirm else link.unconfirmed)
        if meanwhile:
            meanwhile()
        attempt.finish(channel)

    def _declare(self, link: Link, queues: list[QueueSpec]) -> None:
        for queue in queues:
            declare_target(link.confirming, queue)
        counts = link.confirming.census()
        link.declared.update(queue.name for queue in queues)
        # Workers list the queues that they consume. Those that nobody consumes matter most.
        idle = [name for name, census in counts.items() if not census.consumers]
        self._roster.try_to_list(
            link, [each.name for each in queues if each.name in idle and not is_temporary(each)]
        )


def _again(returned: Arrival) -> Publication:
    return Publication(returned.exchange, returned.key, returned.properties, returned.body, True)
