"""The life of a message: sent, held by one consumer, then settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import msgspec

from potatoq.protocol.envelope import Message


class QueueSpec(msgspec.Struct, frozen=True):
    """A queue and its binding. A broker with no exchanges reads only the name."""

    name: str
    exchange: str = ""
    exchange_type: str = "direct"
    routing_key: str = ""
    arguments: tuple[tuple[str, Any], ...] = ()
    entity: Any = None  # the project's own kombu Queue, which then is what gets declared

    def __post_init__(self) -> None:
        if "\0" in self.name:  # PostgreSQL could not store it
            raise ValueError(f"The queue name {self.name!r} has a NUL character.")

    def as_kombu(self) -> Any:
        from kombu import Exchange, Queue

        if self.entity is not None:
            return self.entity
        exchange = Exchange(self.exchange, self.exchange_type)
        return Queue(self.name, exchange, self.routing_key, queue_arguments=dict(self.arguments) or None)


class Outgoing(msgspec.Struct, gc=False):
    """A message to send.

    It goes to `queue`, unless its `delivery_info` names an exchange and the broker has exchanges. Its
    priority is the property of that name. `due` repeats its ETA: a broker that Celery may share sends it at
    once, for a worker to park.
    """

    queue: QueueSpec
    message: Message
    due: float | None = None


class Delivery(msgspec.Struct, gc=False):
    """A held message. `seq` is positive and rises with each message that its holder takes."""

    seq: int
    queue: str
    payload: bytes  # an envelope, or whatever was found in its place
    receipt: Any = None  # the broker's own note


class Requeue(msgspec.Struct, gc=False):
    """Back to the front of its queue and priority: as `payload` if given, and parked until `due` if given."""

    delivery: Delivery
    payload: bytes | None = None
    due: float | None = None


class DeadLetter(msgspec.Struct):
    id: str  # unique to this letter
    queue: str
    payload: bytes
    reason: str
    died_at: float
    task_id: str | None = None
    task_name: str | None = None


class Settlement(msgspec.Struct):
    """What became of held messages. One that is no longer held is skipped, so settling twice is harmless."""

    done: list[Delivery] = []
    requeued: list[Requeue] = []  # keeping their order
    dead: list[tuple[Delivery, DeadLetter]] = []

    def __bool__(self) -> bool:
        return bool(self.done or self.requeued or self.dead)


class Holder(msgspec.Struct, frozen=True):
    """One consumer, as the owner of what it takes."""

    id: str
    worker: str  # whose heartbeat renews the lease
    info: bytes = b""  # for whoever finds it abandoned


class Holding(msgspec.Struct):
    deliveries: list[Delivery]  # by rising seq
    started: int | None = None  # the last seq started (0 for none), if the broker is sure of it


class Depth(msgspec.Struct):
    ready: int
    parked: int = 0
    oldest: float | None = None  # when the next ready message was sent, if the broker knows


class Consumer(Protocol):
    """Takes messages for one holder. Calls never overlap, though they may come from different threads."""

    # Tells the broker, with no wait for a reply, that a seq is about to start. None where that cannot be
    # done. If it raises StorageError the task is not started. It may overlap the other calls.
    @property
    def note_start(self) -> Callable[[int], None] | None: ...

    @property
    def revocation_mark(self) -> int:
        """The mark of the newest revocation, as of the last exchange."""

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        """Settle, then take up to `limit` due messages, fairly across the queues, without waiting for any.

        Taking registers the holder and renews its lease. A batch stops growing at about MAX_BATCH_BYTES.
        After a failed call, the next one puts back whatever the failed one took, even if that call reaches
        the server late.
        """

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        """Return once a message may be due, `wake_fd` is readable, or the timeout passes. Takes nothing."""

    def set_queues(self, queues: Sequence[QueueSpec]) -> None: ...

    def keep_alive(self) -> None:
        """Called about once a second during a long task."""

    def close(self) -> None:
        """Disconnect, and forget the holder if it holds nothing."""


MAX_BATCH_BYTES = 4 * 1024 * 1024


# Sends what was staged, and may call its argument while it waits for the server. A retry goes to `send`.
StagedSend = Callable[[Callable[[], None]], None]


class Queues(Protocol):
    """A broker whose server is slow to store a batch may add `stage(messages)`, which only encodes them.

    It may also add `send_sequel(messages)`, for a worker's further tries at a task's retry or next step.
    """

    def send(self, messages: Sequence[Outgoing]) -> None:
        """Return only once the broker has them all. Many messages take few round trips."""

    def consumer(self, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> Consumer: ...

    def names(self) -> list[str]:
        """The queues that the broker knows to be in use."""

    def depth(self, queue: str) -> Depth: ...

    def parked(self, queue: str, limit: int) -> list[tuple[float, bytes]]:
        """When each parked message is due, and its payload, soonest first. Empty if they cannot be seen."""

    def purge(self, queue: str) -> int:
        """Delete ready and parked messages, and count them."""

    def unpark(self) -> int:
        """Put every parked message back in its queue, where Celery can find it, and count them."""


class Holdings(Protocol):
    """Other consumers' messages, for recovery."""

    def abandoned(self) -> list[Holder]:
        """Holders whose lease has run out."""

    def of(self, holder_id: str) -> Holding: ...

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        """Settle on the holder's behalf, and forget the holder if it then holds nothing."""


class DeadLetters(Protocol):
    def count(self) -> int: ...

    def page(self, offset: int, limit: int) -> list[DeadLetter]:
        """Newest first."""

    def get(self, letter_id: str) -> DeadLetter | None: ...

    def resend(self, letter_id: str, message: Outgoing) -> bool:
        """Swap the letter for a message in one step. False if the letter is gone."""

    def delete(self, letter_ids: Sequence[str]) -> int: ...

    def expire(self, before: float) -> int: ...
