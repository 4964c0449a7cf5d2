"""Publishing tasks, with one wait for all their confirmations."""

from __future__ import annotations

from collections.abc import Sequence

from potatoq.brokers.amqp.roster import Roster
from potatoq.brokers.amqp.topology import declare_target, is_temporary
from potatoq.brokers.ports.queues import Outgoing, QueueSpec
from potatoq.drivers.amqp.codec import Arrival, Publication, encode_properties
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import Server
from potatoq.exceptions import StorageRefused


def publication_of(outgoing: Outgoing) -> Publication:
    message, queue = outgoing.message, outgoing.queue
    route = message.properties.get("delivery_info")
    properties = encode_properties(message)
    if not (route and route.get("exchange")):
        return Publication("", queue.name, properties, message.body, True)
    to_whoever_listens = queue.exchange_type == "fanout" and route["exchange"] == queue.exchange
    key = route.get("routing_key") or ""
    return Publication(route["exchange"], key, properties, message.body, not to_whoever_listens)


class Sender:
    def __init__(self, server: Server, roster: Roster, confirm: bool) -> None:
        self._server = server
        self._roster = roster
        self._confirm = confirm

    def send(self, messages: Sequence[Outgoing]) -> None:
        if not messages:
            return
        tasks = [publication_of(each) for each in messages]
        queues = {each.queue.name: each.queue for each in messages}
        with self._server.borrow() as link:
            if not link.declared.issuperset(queues):
                self._declare(link, [queue for name, queue in queues.items() if name not in link.declared])
            if returned := self._publish(link, tasks):
                self._declare(link, list(queues.values()))  # one may have been deleted since
                returned = self._publish(link, [_again(each) for each in returned])
        if returned:
            raise StorageRefused(
                f"RabbitMQ at {link.url} has no queue for {len(returned)} message(s) sent to exchange "
                f"{returned[0].exchange!r} with routing key {returned[0].key!r}. Bind one in task_queues."
            )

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

    def _publish(self, link: Link, tasks: list[Publication]) -> list[Arrival]:
        channel = link.confirming if self._confirm else link.unconfirmed
        for task in tasks:
            channel.publish(task)
        link.flush()
        channel.sync()
        returned, channel.returned = channel.returned, []
        return returned


def _again(returned: Arrival) -> Publication:
    return Publication(returned.exchange, returned.key, returned.properties, returned.body, True)
