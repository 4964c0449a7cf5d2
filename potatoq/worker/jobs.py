"""A held message, read and matched with its task."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from potatoq.app.context import Context
from potatoq.brokers.ports.queues import DeadLetter, Delivery, Requeue, Settlement
from potatoq.exceptions import MessageError
from potatoq.protocol import envelope
from potatoq.protocol.envelope import Message
from potatoq.protocol.task import DEATHS_HEADER
from potatoq.utils import uuid

if TYPE_CHECKING:
    from potatoq.app.task import Task
    from potatoq.app.trace import Outcome, Tracer

# What becomes of a held message. None: it is done with.
Fate = Requeue | DeadLetter | None
# Raises an error in a thread's task, unless the function says by then that the task meant has ended.
Interrupt = Callable[[type[BaseException], Callable[[], bool]], bool]


class Plan(msgspec.Struct):
    """What a process works out once for each task."""

    task: Task
    tracer: Tracer
    run: Callable[[Context], Outcome]
    request_cls: Any  # None unless the task has its own
    soft_limit: float
    hard_limit: float
    spacing: float  # between starts, under a rate limit
    is_special: bool = False  # has any of the four above
    started: int = 0


class Job(msgspec.Struct, eq=False):
    delivery: Delivery
    message: Message
    request: Context
    plan: Plan
    watched: bool = False  # something has to happen before or after the task
    expired: bool = False
    soft_limit: float = 0.0
    hard_limit: float = 0.0
    started_at: float = 0.0  # on the monotonic clock
    interrupt: Interrupt | None = None
    warned: bool = False  # of its soft limit
    ended_at: float = 0.0  # when it was last told to end
    signum: int | None = None  # with which it was terminated
    custom: Any = None  # the Request given to the project's hooks


def unread_request(delivery: Delivery) -> Context:
    """What can be told of a message without its body."""
    try:
        message = envelope.unpack(delivery.payload)
    except MessageError:
        return Context()
    found = {name: message.headers.get(name) for name in ("id", "task")}
    found["reply_to"] = message.properties.get("reply_to")
    return Context(**{name: value for name, value in found.items() if isinstance(value, str)})


def is_periodic(request: Context) -> bool:
    return "periodic" in vars(request) or "celery_beat_task" in vars(request)


def as_given(limit: float) -> float:
    """A whole number of seconds is shown, and passed to hooks, as an int."""
    return int(limit) if limit == int(limit) else limit


def deaths_with_this(headers: dict[str, Any]) -> int:
    """How often a message's process has now died."""
    earlier = headers.get(DEATHS_HEADER)
    return earlier + 1 if type(earlier) is int and earlier > 0 else 1


def dead_letter(delivery: Delivery, reason: str, task_id: Any = None, name: Any = None) -> DeadLetter:
    task_id, name, text = (_storable(each) for each in (task_id, name, reason))
    return DeadLetter(uuid(), delivery.queue, delivery.payload, text or "", time.time(), task_id, name)


def _storable(text: Any) -> str | None:
    """Whatever a message held, a database must take this."""
    if not isinstance(text, str):
        return None
    return text[:1000].replace("\0", "\\0").encode(errors="backslashreplace").decode()


def with_headers(delivery: Delivery, headers: dict[str, Any], redelivered: bool = False) -> bytes:
    message = envelope.unpack(delivery.payload)
    message.headers.update(headers)
    if redelivered:
        route = message.properties.get("delivery_info") or {}
        message.properties["delivery_info"] = route | {"redelivered": True}
    return envelope.pack(message)


def add_fate(settlement: Settlement, delivery: Delivery, fate: Fate) -> None:
    if fate is None:
        settlement.done.append(delivery)
    elif isinstance(fate, Requeue):
        settlement.requeued.append(fate)
    else:
        settlement.dead.append((delivery, fate))
