"""A queue as users see it: its messages in the broker, and its calls that wait under flow rules."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Protocol

from potatoq.core.errors import ImproperlyConfigured
from potatoq.core.flow.deliveries import calls_in
from potatoq.core.flow.policy import Policy
from potatoq.core.flow.steering import Steering
from potatoq.core.storage import lines
from potatoq.core.storage.ports import Broker
from potatoq.core.storage.ports.flow import FlowStore
from potatoq.core.storage.ports.queues import Delivery, Depth, Outgoing, QueueSpec
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.serializers import Decoder


class Task(Protocol):
    @property
    def _policy(self) -> Policy | None: ...


def policies(tasks: Mapping[str, Task]) -> list[Policy]:
    return [policy for task in list(tasks.values()) if (policy := task._policy)]


def store_of(broker: Broker) -> FlowStore | None:
    return broker.store.flow if broker.store else None


def store_in_use(broker: Broker, tasks: Mapping[str, Task]) -> FlowStore | None:
    """One that is beside the broker is left alone unless some task has rules, since using it makes tables."""
    return broker.flow or (store_of(broker) if policies(tasks) else None)


def required_store(broker: Broker, subject: str) -> FlowStore:
    if store := store_of(broker):
        return store
    raise ImproperlyConfigured(
        f"{subject} needs a place for its state, and {broker.url} has none. Set state_url in "
        "broker_transport_options to a Redis, PostgreSQL or SQLite URL, or use one as the result_backend."
    )


class Backlog:
    """The methods raise StorageError."""

    def __init__(
        self, broker: Broker, tasks: Mapping[str, Task], spec_of: Callable[[str], QueueSpec] = QueueSpec
    ) -> None:
        self._queues, self._spec_of = broker.queues, spec_of
        self.flow = Steering(store) if (store := store_in_use(broker, tasks)) else None

    def names(self) -> list[str]:
        return sorted({*lines.queue_names(self._queues), *(self.flow.depths() if self.flow else ())})

    def depths(self, names: Iterable[str]) -> dict[str, Depth]:
        found = lines.depths(self._queues, names)
        for name, part in self.flow.depths().items() if self.flow else ():
            if whole := found.get(name):
                whole.ready += part.ready
                whole.parked += part.parked
                whole.oldest = min(filter(None, (whole.oldest, part.oldest)), default=None)
        return found

    def purge(self, names: Collection[str]) -> int:
        return lines.purge(self._queues, names) + (self.flow.remove(names) if self.flow else 0)

    def dissolve(self, decoder: Decoder) -> int:
        """Put every call that waits elsewhere in its queue, where any reader finds it, and count them."""
        count = self.flow.remove(list(self.flow.depths()), partial(self._send, decoder)) if self.flow else 0
        return count + self._queues.unpark() + lines.dissolve(self._queues)

    def _send(self, decoder: Decoder, held: list[Delivery]) -> None:
        messages = [
            Outgoing(self._spec_of(each.queue), unpack(payload))
            for each in held
            for payload in calls_in(each.payload, decoder)
        ]
        for each in messages:  # an exchange has led it here already
            each.message.properties["delivery_info"] = {"exchange": "", "routing_key": each.queue.name}
        self._queues.send(messages)
