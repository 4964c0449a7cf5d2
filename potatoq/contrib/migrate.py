"""Moving queued tasks to another queue or broker. Each is let go only once its copy is confirmed."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from kombu import Connection, Exchange, Producer, Queue

from potatoq._state import app_or_default
from potatoq.app._bus import broker_for
from potatoq.app.base import Celery
from potatoq.core.flow.backlog import Backlog
from potatoq.core.storage.kombu.transport import message_of
from potatoq.core.storage.ports import Broker
from potatoq.core.storage.ports.queues import Delivery, Holder, Outgoing, QueueSpec, Requeue, Settlement
from potatoq.core.support.text import listed
from potatoq.core.wire import serializers
from potatoq.core.wire.envelope import Message, unpack
from potatoq.core.wire.serializers import Decoder
from potatoq.core.wire.task import due_time
from potatoq.exceptions import MessageError, QueueNotFound
from potatoq.utils import uuid
from potatoq.utils.nodenames import worker_direct

__all__ = [
    "State",
    "StopFiltering",
    "migrate_task",
    "migrate_tasks",
    "move",
    "move_by_idmap",
    "move_by_taskmap",
    "move_direct",
    "move_direct_by_id",
    "move_task_by_id",
    "republish",
    "start_filter",
    "task_id_eq",
    "task_id_in",
]

_BATCH = 100
_LEASE = 60.0


class StopFiltering(Exception):
    """Raised by a filter or a callback to end the scan."""


@dataclass
class State:
    """A scan's progress, under the names that callbacks written for Celery read."""

    total_apx: int = 0  # waiting at the start
    count: int = 0  # seen so far
    filtered: int = 0  # of those, matched

    @property
    def strtotal(self) -> str:
        return str(self.total_apx or "?")


Progress = Callable[[State, Any, Any], object]  # called with each body and message
Names = dict[str, str] | Iterable[str] | None


class _Held:
    """A message in the shape of kombu's. `payload` is None if the app may not, or cannot, decode it."""

    def __init__(self, app: Celery, delivery: Delivery, decoder: serializers.Decoder) -> None:
        self.app, self.queue, self.stored = app, delivery.queue, unpack(delivery.payload)
        self.delivery_info = self.stored.properties.get("delivery_info") or {}
        self.acknowledged = False
        self.payload: Any = None
        with suppress(Exception):
            self.payload = _decoded(self.stored, decoder)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stored, name)

    def decode(self) -> Any:
        return self.payload

    def ack(self) -> None:
        self.acknowledged = True


def _decoded(message: Message, decoder: serializers.Decoder) -> Any:
    method = message.headers.get("compression")
    data = serializers.decompress(message.body, method) if method else message.body
    return decoder.decode(data, message.content_type, message.content_encoding)


def field_of(name: str, body: Any, message: Any) -> Any:
    """A task's "id" or "task", under either message protocol."""
    return body.get(name) if isinstance(body, dict) else message.headers.get(name)


def _spec_of(app: Celery, queue: Queue | str) -> QueueSpec:
    try:
        return app.publisher.queues.spec(queue)
    except QueueNotFound:
        return QueueSpec(queue, queue, routing_key=queue)


def start_filter(
    app: Celery,
    conn: Connection,
    filter: Callable[[Any, Any], object],
    limit: int | None = None,
    timeout: float = 1.0,
    ack_messages: bool = False,
    tasks: str | Iterable[str] | None = None,
    queues: Names = None,
    callback: Progress | None = None,
    forever: bool = False,
    on_declare_queue: Callable[[Queue], object] | None = None,
    consume_from: Iterable[Queue | str] | None = None,
    state: State | None = None,
    accept: Iterable[str] | None = None,
) -> State:
    """Call `filter(body, message)` for each message that waits, or with `forever` until stopped."""
    broker, state = app.broker_of(conn), state or State()
    backlog = Backlog(broker, app.tasks, lambda name: _spec_of(app, name))
    names = consume_from or renaming(queues) or dict.fromkeys([*app.amqp.queues, *backlog.names()])
    specs = [_spec_of(app, each) for each in names]
    wanted = set(listed(tasks))
    backlog.dissolve(Decoder(app.conf.accept_content))
    for spec in specs:
        state.total_apx += broker.queues.depth(spec.name).ready
        if on_declare_queue:
            on_declare_queue(app.amqp.queues.get(spec.name, spec))
    decoder = serializers.Decoder(accept or app.conf.accept_content)
    # No more than were there, so that a message which is sent back is not met again.
    messages = _held(app, broker, specs, decoder, None if forever else state.total_apx, timeout)
    with closing(messages), suppress(StopFiltering):  # type: ignore[type-var]
        matching = (each for each in messages if not wanted or field_of("task", each.payload, each) in wanted)
        for message in itertools.islice(matching, limit or None):
            state.count += 1
            filter(message.payload, message)
            if ack_messages:
                message.ack()
            if callback:
                callback(state, message.payload, message)
    return state


def renaming(queues: Names) -> dict[str, str]:
    """From a mapping, or from names such as "a,old:new"."""
    if isinstance(queues, dict):
        return queues
    pairs = (each.partition(":") for each in listed(queues))
    return {old: new or old for old, _, new in pairs if old}


def _held(
    app: Celery,
    broker: Broker,
    specs: list[QueueSpec],
    decoder: serializers.Decoder,
    most: int | None,
    timeout: float,
) -> Iterator[_Held]:
    kept: dict[int, Delivery] = {}
    done: list[Delivery] = []
    taken, idle_at = 0, time.monotonic() + timeout
    with closing(broker.queues.consumer(Holder(uuid(), uuid()), specs, _LEASE)) as consumer:
        try:
            while most is None or (taken < most and time.monotonic() < idle_at):
                batch = consumer.exchange(
                    Settlement(done), _BATCH if most is None else min(_BATCH, most - taken)
                )
                done, taken = [], taken + len(batch)
                kept.update((delivery.seq, delivery) for delivery in batch)
                for delivery in batch:
                    try:
                        message = _Held(app, delivery, decoder)
                    except MessageError:  # left for a worker to make a dead letter of
                        continue
                    try:
                        yield message
                    finally:
                        if message.acknowledged:
                            done.append(kept.pop(delivery.seq))
                    idle_at = time.monotonic() + timeout
                if not batch:
                    consumer.wait(min(timeout, 1.0) or 1.0)
        finally:
            consumer.exchange(Settlement(done, [Requeue(each) for each in kept.values()]), 0)


def republish(
    producer: Producer,
    message: Any,
    exchange: Exchange | str | None = None,
    routing_key: str | None = None,
    remove_props: Iterable[str] | None = None,
) -> None:
    """Send a copy to the producer's broker, by the message's own route unless another is given."""
    app, stored = (message.app, message.stored) if isinstance(message, _Held) else (None, message_of(message))
    app, route = app_or_default(app), message.delivery_info
    exchange = route.get("exchange") if exchange is None else getattr(exchange, "name", exchange)
    key = route.get("routing_key") if routing_key is None else routing_key
    if exchange:
        to = app.publisher.destination({"exchange": exchange, "routing_key": key})
        queues, exchange, key = to.queues, to.exchange, to.routing_key
    else:
        queues = [_spec_of(app, key)]
    properties = {
        name: value for name, value in stored.properties.items() if name not in (remove_props or ())
    }
    properties.update(delivery_tag=uuid(), delivery_info={"exchange": exchange or "", "routing_key": key})
    copy = msgspec.structs.replace(stored, properties=properties)
    due = due_time(message.payload if isinstance(message.payload, dict) else stored.headers)
    broker_for(app, producer, write=True).queues.send([Outgoing(queue, copy, due) for queue in queues])


def migrate_task(
    producer: Producer, body_: object, message: Any, queues: Mapping[str, str] | None = None
) -> None:
    """Send a copy to the queue of the same name, or of the name that `queues` gives for it."""
    name = message.queue if isinstance(message, _Held) else message.delivery_info["routing_key"]
    republish(producer, message, "", (queues or {}).get(name, name))


def migrate_tasks(
    source: Connection,
    dest: Connection,
    migrate: Callable[..., object] = migrate_task,
    app: Celery | None = None,
    queues: Names = None,
    **kwargs: Any,
) -> State:
    """Copy from one kombu connection's broker to another's, or with `ack_messages=True` move."""
    names = renaming(queues)
    send = partial(migrate, Producer(dest, auto_declare=False), queues=names)
    return start_filter(app_or_default(app), source, send, queues=names, **kwargs)


def move(
    predicate: Callable[[Any, Any], Any],
    connection: Connection | None = None,
    exchange: Exchange | str | None = None,
    routing_key: str | None = None,
    source: Iterable[Queue | str] | None = None,
    app: Celery | None = None,
    callback: Progress | None = None,
    limit: int | None = None,
    transform: Callable[[Any], Any] | None = None,
    **kwargs: Any,
) -> State:
    """Move each task for which `predicate(body, message)` is true.

    It may name the target: a queue, a queue's name, or (exchange, routing key). Otherwise the arguments do.
    """
    app, state = app_or_default(app), State()

    def consider(body: object, message: _Held) -> None:
        if not (target := predicate(body, message)):
            return
        target = transform(target) if transform else target
        if isinstance(target, str | Queue):
            target = "", _spec_of(app, target).name
        elif not isinstance(target, tuple | list):
            target = exchange, routing_key
        republish(producer, message, *target)
        message.ack()
        state.filtered += 1
        if callback:
            callback(state, body, message)
        if state.filtered == limit:
            raise StopFiltering

    with app.connection_or_acquire(connection, pool=False) as connection:
        producer = Producer(connection, auto_declare=False)
        return start_filter(app, connection, consider, consume_from=source, state=state, **kwargs)


def task_id_eq(task_id: str, body: object, message: object) -> bool:
    return bool(field_of("id", body, message) == task_id)


def task_id_in(ids: Collection[str], body: object, message: object) -> bool:
    return field_of("id", body, message) in ids


def move_by_idmap(map: Mapping[str, object], **kwargs: Any) -> State:
    """`map` gives a target for each task id."""
    kwargs.setdefault("limit", len(map))
    return move(lambda *found: map.get(field_of("id", *found)), **kwargs)


def move_by_taskmap(map: Mapping[str, object], **kwargs: Any) -> State:
    """`map` gives a target for each task name."""
    return move(lambda *found: map.get(field_of("task", *found)), **kwargs)


def move_task_by_id(task_id: str, dest: object, **kwargs: object) -> State:
    return move_by_idmap({task_id: dest}, **kwargs)


# Their targets are workers' names, and need `worker_direct`.
move_direct = partial(move, transform=worker_direct)
move_direct_by_id = partial(move_task_by_id, transform=worker_direct)
