"""The life of a message: sent, held by one consumer, then settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import msgspec

from potatoq.core.wire.envelope import Message

if TYPE_CHECKING:
    from pathlib import Path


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
    receipt: Any = None  # whatever the adapter needs in order to settle it


class Requeue(msgspec.Struct, gc=False):
    """Back to the front of its queue and priority: as `payload` if given, and parked until `due` if given.

    With `to` it goes instead to the back of that queue, keeping its priority. That is a line of its own
    queue, which the broker makes when it is first needed, or the queue that its line belongs to.
    """

    delivery: Delivery
    payload: bytes | None = None
    due: float | None = None
    to: str | None = None


# A line is a queue in which the calls of one task wait for their turn. Its name is this prefix, a digest of
# the task's name, a dot, and the name of the queue that it belongs to.
LINE_PREFIX = "potatoq.line."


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

    def seqs(self) -> list[int]:
        others = [*(each.delivery for each in self.requeued), *(delivery for delivery, _ in self.dead)]
        return [each.seq for each in (*self.done, *others)]

    def extend(self, later: Settlement) -> None:
        self.done += later.done
        self.requeued += later.requeued
        self.dead += later.dead


class Holder(msgspec.Struct, frozen=True):
    """One consumer, as the owner of what it takes."""

    id: str
    worker: str  # whose heartbeat renews the lease
    info: bytes = b""  # for whoever finds it abandoned
    # Their messages need no slot, and their order must be known. A broker that can tell the order of those
    # with no send time gives each a `TAKEN_HEADER` as it first takes it.
    ordered_tasks: frozenset[str] = frozenset()


# What the server knows of the connection that last opened a holder's journal. "closed" is evidence of
# death: this same server, with no restart or failover since, saw it end and kept all that came through it.
ConnectionState = Literal["open", "closed", "unknown"]


class Lease(msgspec.Struct):
    holder: Holder
    left: float  # seconds; negative once it has run out
    connection: ConnectionState = "unknown"


class Holding(msgspec.Struct):
    deliveries: list[Delivery]  # by rising seq
    journal: list[bytes] = []  # in order, from the last checkpoint or from further back
    lease_left: float = 0.0  # infinite while the broker lets nobody else settle for this holder
    started: int | None = None  # of a holder in format 1: the last seq started, if the broker is sure of it


class Depth(msgspec.Struct):
    ready: int
    parked: int = 0
    oldest: float | None = None  # when the next ready message was sent, if the broker knows


MAX_ENTRY_BYTES = 256 * 1024
MAX_ENTRIES = 128  # in a journal, counting its checkpoint


class Journal(Protocol):
    """A holder's record of its starts and finishes, kept where it outlives the holder's host.

    `append` and `replace` never wait for a reply. Once one returns, the entry reaches the broker even if the
    process is killed at that instant. After an error the journal is shut, and they raise StorageError at once
    until it is opened again. Calls never overlap each other, but may overlap the consumer's.

    A server must not give up on a silent journal's connection before the holder's lease has run out.
    """

    def open(self, checkpoint: bytes) -> None:
        """Connect anew, and wait until this is the only entry. Earlier connections then have no effect."""

    def is_open(self) -> bool:
        """False once the connection is known to be broken. Asked each second, and waits for nothing."""

    def append(self, entry: bytes) -> None: ...

    def replace(self, checkpoint: bytes) -> None:
        """Add an entry that makes all earlier ones needless."""

    def close(self) -> None:
        """Disconnect. The entries stay until the holder is forgotten."""


class Consumer(Protocol):
    """Takes messages for one holder. Calls never overlap, though they may come from different threads."""

    @property
    def journal(self) -> Journal | None:
        """Opened after the first exchange, and closed with the consumer. None if `Holdings.folder` is set."""

    @property
    def acknowledge(self) -> Callable[[Sequence[Delivery]], None] | None:
        """Set where the server may hand out again whatever is held. Nothing is then prefetched.

        For tasks without `acks_late`, call it once their starts are in the journal and before they run.
        """

    @property
    def flush(self) -> Callable[[], bool] | None:
        """Set where the server sends messages ahead. Those of `ordered_tasks` are then not let go again.

        After a call, the next exchange returns all of those that had been sent by then, whatever its limit.
        It returns False if one may have gone back to its queue since the last call.
        """

    @property
    def revocation_mark(self) -> int:
        """The mark of the newest revocation, as of the last exchange."""

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        """Settle, then take up to `limit` due messages, fairly across the queues, without waiting for any.

        Each call registers the holder and renews its lease, and only then reads the revocation mark. A
        batch stops growing at about MAX_BATCH_BYTES. After a failed call, the next one puts back whatever the
        failed one took, even if that call reaches the server late.
        """

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        """As `exchange` with nothing to settle, but from this line alone. A missing line is empty."""

    def release(self) -> bool:
        """Called now and then while no slot is free. Lets go of whatever the server has sent ahead.

        Returns whether held messages that are put back now would keep their place in their queues.
        """

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        """Return once a message may be due, `wake_fd` is readable, or the timeout passes. Takes nothing."""

    def set_queues(self, queues: Sequence[QueueSpec]) -> None: ...

    def close(self) -> None:
        """Disconnect, and forget the holder if it holds nothing."""


MAX_BATCH_BYTES = 4 * 1024 * 1024


# Sends what was staged, and may call its argument while it waits for the server. A retry goes to `send`.
StagedSend = Callable[[Callable[[], None]], None]


class Queues(Protocol):
    """An adapter subclasses this, and so has defaults for the special ways to send."""

    def send(self, messages: Sequence[Outgoing]) -> None:
        """Return only once the broker has them all. Many messages take few round trips."""

    def stage(self, messages: Sequence[Outgoing]) -> StagedSend | None:
        """Encode a batch to send later, so that the next can be built while the server stores this one.

        Returns None if the server is too quick for that to pay. The caller then uses `send`.
        """
        return None

    def set_apart(self, messages: Sequence[Outgoing]) -> Sequence[Outgoing]:
        """Those of a failed send that the broker did not confirm. Needed only with the trait `shares_sends`.

        After a refusal, or an error in encoding, each is then sent alone, which must not double it. The
        default suits a broker that takes a few hundred small messages for one queue wholly or not at all.
        """
        return messages

    def send_sequel(self, messages: Sequence[Outgoing]) -> None:
        """Send a task's retry or next step, which a server that is full may accept though it refuses others.

        A worker calls this after `send` has failed.
        """
        self.send(messages)

    def send_within(self, connection: object, messages: Sequence[Outgoing]) -> None:
        """Send in the transaction that is open on the caller's own connection, if `can_send_within`."""
        raise TypeError(f"This broker cannot enqueue through a {type(connection).__name__}.")

    def consumer(self, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> Consumer: ...

    def names(self) -> list[str]:
        """The queues that the broker knows to be in use, with every line that has messages."""

    def depth(self, queue: str) -> Depth: ...

    def ready(self, queue: str, limit: int) -> list[bytes]:
        """The payloads of the first few that wait for a worker, which stay. Empty if they cannot be seen."""
        return []

    def parked(self, queue: str, limit: int) -> list[tuple[float, bytes]]:
        """When each parked message is due, and its payload, soonest first. Empty if they cannot be seen."""

    def purge(self, queue: str) -> int:
        """Delete ready and parked messages, and count them."""

    def unpark(self) -> int:
        """Put every parked message back in its queue, where Celery can find it, and count them."""


class Holdings(Protocol):
    """Other consumers' messages, for recovery."""

    @property
    def folder(self) -> Path | None:
        """Where journals are files next to the broker's own data, the folder for them."""

    def expiring(self, within: float) -> list[Lease]:
        """The leases that have less than this many seconds left."""

    def of(self, holder_id: str) -> Holding:
        """Waits for an exchange that is under way, so that its renewal of the lease is seen."""

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        """Settle on the holder's behalf, and forget the holder if it then holds nothing."""


class DeadLetters(Protocol):
    def keep(self, letter: DeadLetter) -> None:
        """Add one for a message that this broker does not hold. Of several with one id, one is shown."""

    def count(self) -> int: ...

    def page(self, offset: int, limit: int) -> list[DeadLetter]:
        """Newest first."""

    def get(self, letter_id: str) -> DeadLetter | None: ...

    def resend(self, letter_id: str, message: Outgoing) -> bool:
        """Swap the letter for a message in one step. False if the letter is gone."""

    def delete(self, letter_ids: Sequence[str]) -> int: ...

    def expire(self, before: float) -> int: ...
