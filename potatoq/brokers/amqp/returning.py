"""Sending a held message back to its queue, at once or after a wait in the broker.

The wait is a ladder. Rung n is a queue that keeps messages for 2**n steps, behind an exchange that lets in
those with that rung's header. Both pass their messages on to the rung below.
"""

from __future__ import annotations

import math

import msgspec

from potatoq.brokers.amqp.topology import QUORUM, RETURN
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.codec import (
    MAX_PROPERTIES_BYTES,
    PERSISTENT,
    Arrival,
    Publication,
    decode,
    encode_properties,
)
from potatoq.exceptions import MessageError
from potatoq.protocol.envelope import Message, pack, unpack

STEP_MS = 25
RUNGS = 26  # 19 days in all. A worker parks a message again if it comes back early.

# The exchange and routing key that the message first came by, and when it is due.
_ORIGIN = "potatoq-origin"
_RUNG_HEADER = "potatoq-wait-"
# A message that still has `x-death` is dropped as a cycle, and `CC` would copy it to other queues.
_TRAVEL_HEADERS = (_RUNG_HEADER, "x-death", "x-first-death-", "x-last-death-")


class Origin(msgspec.Struct, array_like=True):
    exchange: str
    key: str
    due: float


def rung_name(rung: int) -> str:
    return f"potatoq.wait.{rung:02}" if rung >= 0 else RETURN


def declare_rung(channel: Channel, rung: int) -> None:
    name, below = rung_name(rung), rung_name(rung - 1)
    hop = {"x-message-ttl": STEP_MS << rung, "x-dead-letter-exchange": below}
    safely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    channel.declare_exchange(name, "headers", {"alternate-exchange": below})
    channel.declare_queue(name, QUORUM | hop | safely)
    channel.bind(name, name, "", {"x-match": "all", f"{_RUNG_HEADER}{rung}": True})


def steps_in(seconds: float) -> int:
    """Rounded up, so that nothing comes back early."""
    return math.ceil(min(max(seconds, 0) * 1000 / STEP_MS, 2**RUNGS - 1))


def way_back(queue: str, payload: bytes, due: float, steps: int, **headers: str) -> Publication:
    exchange = rung_name(steps.bit_length() - 1)
    rungs = {f"{_RUNG_HEADER}{rung}": True for rung in range(steps.bit_length()) if steps >> rung & 1}
    try:
        message = unpack(payload)
        route = message.properties.get("delivery_info") or {}
        _drop_headers(message, (*_TRAVEL_HEADERS, "x-delivery-count"))
        message.headers.pop("CC", None)
        message.headers |= rungs | headers
        message.headers[_ORIGIN] = [
            route.get("exchange") or "",
            route.get("routing_key") or queue,
            float(due),
        ]
        # An expiration would cut a wait short, and the server checks a user id against the sender's.
        message.properties |= {"expiration": None, "user_id": None}
        return Publication(
            exchange, queue, encode_properties(message, MAX_PROPERTIES_BYTES + 4096), message.body
        )
    except MessageError:
        return Publication(RETURN, queue, PERSISTENT, payload)  # whoever takes it makes it a dead letter


def _drop_headers(message: Message, prefixes: tuple[str, ...]) -> None:
    message.headers = {
        name: value for name, value in message.headers.items() if not name.startswith(prefixes)
    }


def restore(message: Message) -> Origin | None:
    """Make a message that was sent back look as it did the first time."""
    try:
        origin = msgspec.convert(message.headers.pop(_ORIGIN, None), Origin)
    except ValueError:
        return None
    _drop_headers(message, _TRAVEL_HEADERS)
    message.properties["delivery_info"].update(exchange=origin.exchange, routing_key=origin.key)
    return origin


def payload_of(arrival: Arrival) -> bytes:
    try:
        message = decode(arrival)
        if _ORIGIN in message.headers:
            restore(message)
        return pack(message)
    except Exception:  # whatever its headers hold, it must become a dead letter and not stop the queue
        return arrival.properties + arrival.body


def due_of(arrival: Arrival) -> float | None:
    try:
        origin = restore(decode(arrival))
    except MessageError:
        return None
    return origin.due if origin else None
