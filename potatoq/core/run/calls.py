"""A held message as the dispatcher knows it, what it gives to a slot, and what it gets back."""

from __future__ import annotations

import time

import msgspec

from potatoq.core.errors import MessageError
from potatoq.core.history.tries import Details, Try
from potatoq.core.run.request import Context
from potatoq.core.storage import lines
from potatoq.core.storage.ports.queues import DeadLetter, Delivery, Requeue, Settlement
from potatoq.core.support.ids import uuid
from potatoq.core.wire import envelope
from potatoq.core.wire.head import Head
from potatoq.core.wire.task import DEATHS_HEADER

TimeLimits = tuple[float | int | None, float | int | None]  # hard, soft


class Call(msgspec.Struct, gc=False, eq=False):
    """A held message whose body is still unread. `id` and `name` are empty if its headers are unreadable."""

    delivery: Delivery
    id: str = ""
    name: str = ""
    acks_late: bool = False  # set only if nothing needs checking at its start, so a pool may queue it
    head: Head | None = None  # of a plain call
    stamps: object = None
    expires_at: float = 0.0
    has_turn: bool = False  # under a rate limit
    periodic: Context | None = None  # the request, if the scheduler must hear how it ends
    discard: str | None = None  # why it is to be recorded as revoked, and not run
    arrived_at: float = 0.0
    started_at: float = 0.0
    runtime: float = 0.0
    number: int = 0  # rises with each call that is given to the pool


class Assignment(msgspec.Struct, gc=False, array_like=True):
    """A call as a slot gets it."""

    number: int
    payload: bytes
    discard: str | None = None
    wants_events: bool = False
    time_limits: TimeLimits | None = None  # the task's, if remote control has changed them


class Death(msgspec.Struct):
    """How a task came to be cut off while its worker lived on."""

    exit_code: int | None = None  # negative for a signal
    time_limit: float | None = None
    terminated_by: int | None = None  # a signal
    was_reading: bool = False  # its process died decoding the message, so the task had not begun


class Again(msgspec.Struct, tag=True):
    """It goes back to its queue, with these headers added."""

    headers: dict[str, object] = {}
    redelivered: bool = True
    due: float | None = None


class Dead(msgspec.Struct, tag=True):
    reason: str


class Lost(msgspec.Struct, tag=True):
    """It was cut off, and that is still to be recorded. With no `death`, the whole worker was."""

    death: Death | None = None


class Unrecorded(msgspec.Struct, tag=True):
    """Storage was away as the worker stopped, so it is left for another worker to recover."""


class Report(msgspec.Struct, gc=False, array_like=True):
    """How a call ended."""

    state: str | None = None  # None if there is nothing to count
    runtime: float = 0.0
    result: bytes | None = None  # encoded, and still to be stored
    fate: Again | Dead | Lost | Unrecorded | None = None  # of its message; None if that is done with
    events: list[dict[str, object]] | None = None  # to send once the result is stored
    reason: str | None = None  # for a periodic run's history
    retry_when: object = None  # likewise: seconds or a datetime
    details: Details | None = None  # for the history of tasks
    members: list[Try] | None = None  # likewise: the calls of a batch, which are recorded in its place


def add_fate(settlement: Settlement, call: Call, fate: Again | Dead | None) -> None:
    delivery = call.delivery
    if fate is None:
        settlement.done.append(delivery)
    elif isinstance(fate, Again):
        payload = with_headers(delivery, fate.headers, fate.redelivered)
        settlement.requeued.append(Requeue(delivery, payload, fate.due))
    else:
        task_id, name, reason = (_storable(each) for each in (call.id, call.name, fate.reason))
        queue = lines.queue_of(delivery.queue)
        letter = DeadLetter(
            uuid(), queue, delivery.payload, reason, time.time(), task_id or None, name or None
        )
        settlement.dead.append((delivery, letter))


def _storable(text: str) -> str:
    """Text from a message, made short and plain enough for any database."""
    return text[:1000].replace("\0", "\\0").encode(errors="backslashreplace").decode()


def with_headers(delivery: Delivery, headers: dict[str, object], redelivered: bool = False) -> bytes:
    message = envelope.unpack(delivery.payload)
    message.headers.update(headers)
    if redelivered:
        route = message.properties.get("delivery_info") or {}
        message.properties["delivery_info"] = route | {"redelivered": True}
    return envelope.pack(message)


def unread_request(payload: bytes) -> Context:
    """What can be told of a message without its body."""
    try:
        return request_from_headers(envelope.unpack(payload))
    except MessageError:
        return Context()


def request_from_headers(message: envelope.Message) -> Context:
    headers = message.headers | {"reply_to": message.properties.get("reply_to")}
    texts = ("id", "task", "reply_to", "shadow", "argsrepr", "kwargsrepr", "root_id", "parent_id", "group")
    request = Context(**{name: text for name in texts if isinstance(text := headers.get(name), str)})
    request.update({name: headers[name] for name in ("retries", "eta", "expires") if name in headers})
    return request


def is_periodic(headers: dict[str, object]) -> bool:
    return "periodic" in headers or "celery_beat_task" in headers


def deaths_with_this(headers: dict[str, object]) -> int:
    """How often a message's process has now died."""
    earlier = headers.get(DEATHS_HEADER)
    return earlier + 1 if type(earlier) is int and earlier > 0 else 1
