"""A fetched message is copied to its holder's own queue in the state broker, and is held or parked there."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from potatoq.brokers.kombu.transport import Transport
from potatoq.brokers.ports import Broker
from potatoq.brokers.ports.queues import Consumer, Delivery, QueueSpec, Settlement
from potatoq.exceptions import MessageError
from potatoq.protocol.envelope import unpack

SOURCE = "potatoq_queue"  # a property: the transport's queue that the message came from


def own_queue(holder_id: str) -> QueueSpec:
    return QueueSpec(f"potatoq.held.{holder_id}")


def as_fetched(copy: Delivery) -> Delivery:
    return Delivery(copy.seq, unpack(copy.payload).properties[SOURCE], copy.payload, copy)


def with_copies(settlement: Settlement) -> Settlement:
    """The same outcomes, as the state broker knows their messages."""
    return Settlement(
        [each.receipt for each in settlement.done],
        [msgspec.structs.replace(each, delivery=each.delivery.receipt) for each in settlement.requeued],
        [(each.receipt, letter) for each, letter in settlement.dead],
    )


def send_back(transport: Transport, delivery: Delivery, payload: bytes | None = None) -> None:
    try:
        message = unpack(payload or delivery.payload)
    except MessageError:
        message = unpack(delivery.payload)
    message.properties.pop(SOURCE, None)
    transport.publish(message, "", delivery.queue)


def parked_in(state: Broker, consumer: Consumer, holder_id: str) -> Iterator[Delivery]:
    """Each leaves the state broker once the caller has dealt with it."""
    if state.queues.depth(own_queue(holder_id).name).parked:
        state.queues.unpark()  # other holders park theirs again
    done: list[Delivery] = []
    while done := consumer.exchange(Settlement(done=done), 1):
        yield as_fetched(done[0])
