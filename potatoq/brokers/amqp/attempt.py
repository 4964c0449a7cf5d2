"""How far a list of messages has got, so that sending it again repeats nothing."""

from __future__ import annotations

import time
from collections.abc import Sequence

from potatoq.brokers.amqp.receipts import KEPT_SECONDS, Receipts
from potatoq.brokers.amqp.topology import is_broadcast
from potatoq.brokers.ports.queues import Outgoing
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.codec import Arrival, Publication, encode_properties
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import probe

# A slow or blocked server still takes a message after its sender's timeout. So trying again only goes on
# waiting while the server is blocked or answers other requests. With no receipt to ask, it waits this long.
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
    def __init__(self, messages: Sequence[Outgoing]) -> None:
        self.messages = messages
        self.queues = {each.queue.name: each.queue for each in messages}
        self.tasks = [publication_of(each) for each in messages]  # not known to be in a queue
        self.channel: Channel | None = None  # on which they await their answer
        self.receipts: Receipts | None = None  # which can tell that answer, should it be lost
        self.partly_refused = False  # and the server did not say which part
        self.sent_at = self.tried_at = 0.0
        self._first = 0

    def publish(self, channel: Channel, receipts: Receipts | None) -> None:
        self.channel, self.receipts = channel, receipts
        self._first, self.sent_at = channel.published + 1, time.monotonic()
        for task in self.tasks:
            channel.publish(task)
        if receipts:
            receipts.commit()
        channel.link.flush()

    def finish(self, channel: Channel) -> None:
        """Only what no queue was there to take is left."""
        channel.sync(stay=True)
        self.channel = self.receipts = None
        self.tasks, channel.returned = [_again(each) for each in channel.returned], []

    def give_up(self) -> None:
        if channel := self.channel:
            if not self.receipts and channel.published:
                numbered = enumerate(self.tasks, self._first)
                self.tasks = [task for number, task in numbered if not channel.was_accepted(number)]
                self.tasks += map(_again, channel.returned)
            self.channel = None
            channel.link.drop()  # closing it would delete the receipts

    def drop_what_arrived(self, link: Link, receipts: Receipts) -> None:
        if receipts.has_last(link):
            # A receipt is written even if a task had no queue to go to.
            lasting = [name for name, queue in self.queues.items() if not is_broadcast(queue)]
            gone = {name for name in lasting if not probe(link, name)}
            self.tasks = [publication_of(each) for each in self.messages if each.queue.name in gone]
        self.receipts = None
        receipts.discard(link)


class Unfinished:
    """Failed attempts, in case their messages are sent again. A thread takes one out to work on it."""

    def __init__(self) -> None:
        self._attempts: dict[int, Attempt] = {}  # by the identity of their first message

    def keep(self, attempt: Attempt) -> None:
        if attempt.sent_at:
            attempt.tried_at = time.monotonic()
            self._attempts[id(attempt.messages[0])] = attempt

    def resume(self, messages: Sequence[Outgoing]) -> Attempt | None:
        if not self._attempts:
            return None
        attempt, now = self._attempts.pop(id(messages[0]), None), time.monotonic()
        self._let_old_ones_go(now)
        if attempt is None or list(map(id, attempt.messages)) != list(map(id, messages)):
            return None
        if attempt.channel and (attempt.receipts or now - attempt.sent_at > PATIENCE):
            link = attempt.channel.link
            if not (link.blocked or link.answers()):
                attempt.give_up()
        return attempt

    def _let_old_ones_go(self, now: float) -> None:
        for age, (key, attempt) in enumerate(reversed(list(self._attempts.items()))):
            is_over = age >= MAX_UNFINISHED or now - attempt.tried_at > KEPT_SECONDS
            wastes_a_link = attempt.channel and now - attempt.tried_at > PATIENCE
            if (is_over or wastes_a_link) and self._attempts.pop(key, None) is attempt:
                attempt.give_up()
                if not is_over:
                    self._attempts[key] = attempt


def _again(returned: Arrival) -> Publication:
    return Publication(returned.exchange, returned.key, returned.properties, returned.body, True)
