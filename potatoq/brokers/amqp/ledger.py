"""A shared mapping, kept in a queue as a token and the amendments made since.

The queue has a single active consumer, so subscribing is taking a lock, which the server frees when the
channel closes. A holder changes the mapping in a transaction, together with whatever else it publishes.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from potatoq.brokers.amqp import stored
from potatoq.brokers.amqp.clock import Clock
from potatoq.brokers.amqp.topology import QUORUM, declare_shared
from potatoq.drivers.amqp.channel import MAX_PREFETCH, Channel
from potatoq.drivers.amqp.codec import TRANSIENT, Arrival, Publication, encode_properties
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import Server
from potatoq.exceptions import StorageError
from potatoq.protocol.envelope import Message

MAX_AMENDMENTS = 12
# A quorum queue keeps its whole log back to its oldest message, so the token is renewed now and then.
MAX_TOKEN_AGE = 60.0
_ARGUMENTS = QUORUM | {"x-single-active-consumer": True}

Item = tuple[Any, float | None]  # a value, and when it lapses


class Sheet(msgspec.Struct, array_like=True):
    # A token is the whole mapping. A post is an amendment made without the lock, so it has no serial.
    kind: Literal["token", "amendment", "post"]
    serial: int
    written_at: float
    items: dict[str, Item | None]


class Book:
    """A ledger while its lock is held."""

    def __init__(self, queue: str, channel: Channel, clock: Clock) -> None:
        self.channel = channel
        self._queue = queue
        self._items: dict[str, Item] = {}
        self._changed: dict[str, Item | None] = {}
        self._serial = 0
        self._kept: list[int] = []
        self._spent: list[int] = []
        self._renew = False
        self._written_at = 0.0
        self._saved = False
        self._read()
        self.now = clock.now(channel.link)

    def _read(self) -> None:
        inbox: list[Arrival] = []
        self._take_lock(inbox)
        # Whatever earlier holders wrote is ahead of a barrier that is sent now.
        barrier = os.urandom(16).hex().encode()
        self._send_marker(barrier)
        sheets: list[Sheet] = []
        while True:
            self.channel.expect(lambda: inbox)
            arrivals, inbox[:] = inbox[:], []
            for arrival in arrivals:
                if sheet := stored.read(self._queue, arrival.body, Sheet):
                    sheets.append(sheet)
                (self._kept if sheet else self._spent).append(arrival.tag)
            if any(arrival.body == barrier for arrival in arrivals):
                return self._fold(sheets)
            if len(self._kept) + len(self._spent) >= MAX_PREFETCH:  # nothing more comes until some go
                self._fold(sheets)
                sheets = [self._write_token(self._written_at)]
                self.channel.commit()

    def _take_lock(self, inbox: list[Arrival]) -> None:
        """The server never says who is active. Whoever receives anything is."""
        link = self.channel.link
        self.channel.consume(self._queue, inbox, MAX_PREFETCH)
        self.channel.sync()
        deadline, patience = time.monotonic() + link.timeout, 0.03
        while not self.channel.wait(lambda: inbox, patience):
            if time.monotonic() > deadline:
                raise StorageError(f"RabbitMQ at {link.url}: another client is holding {self._queue!r}")
            self._send_marker(b"hello")  # in case the queue is empty
            patience = 0.5

    def _send_marker(self, body: bytes) -> None:
        self.channel.publish(Publication("", self._queue, TRANSIENT, body))
        self.channel.commit()

    def _fold(self, sheets: list[Sheet]) -> None:
        """After a crash the server may bring back sheets that were replaced. Their serials give them away."""
        tokens = [sheet for sheet in sheets if sheet.kind == "token"]
        token = max(tokens, key=lambda sheet: sheet.serial, default=Sheet("token", 0, 0.0, {}))
        newer = sorted(
            (sheet for sheet in sheets if sheet.serial > token.serial), key=lambda sheet: sheet.serial
        )
        posts = [sheet for sheet in sheets if sheet.kind == "post"]
        items = dict(token.items)
        for sheet in newer + posts:
            items.update(sheet.items)
        self._items = {key: item for key, item in items.items() if item}
        self._serial = (newer[-1] if newer else token).serial
        self._written_at = token.written_at
        self._renew |= bool(posts) or len(tokens) != 1 or len(sheets) > MAX_AMENDMENTS

    def get(self, key: str, default: Any = None) -> Any:
        value, until = self._items.get(key) or (default, None)
        return value if until is None or until > self.now else default

    def under(self, prefix: str) -> dict[str, Any]:
        """The values whose keys start with a prefix, by the rest of their keys."""
        return {
            key[len(prefix) :]: value
            for key, (value, until) in self._items.items()
            if key.startswith(prefix) and (until is None or until > self.now)
        }

    def put(self, key: str, value: Any, keep: float | None = None) -> None:
        self._items[key] = self._changed[key] = value, None if keep is None else self.now + keep

    def drop(self, key: str) -> None:
        if self._items.pop(key, None):
            self._changed[key] = None

    def _write_token(self, now: float) -> Sheet:
        self._serial += 1
        live = {key: item for key, item in self._items.items() if item[1] is None or item[1] > now}
        token = Sheet("token", self._serial, now, dict(live))
        self.channel.publish(stored.write(self._queue, token))
        self.channel.ack(self._kept + self._spent)
        self._kept, self._spent, self._changed = [], [], {}
        self._renew, self._written_at = False, now
        return token

    def stage(self) -> None:
        """Add the changes to the channel's transaction, for a caller that commits it itself."""
        self._saved = True
        if self._renew or abs(self.now - self._written_at) > MAX_TOKEN_AGE:
            self._write_token(self.now)
            return
        if self._changed:
            self._serial += 1
            amendment = Sheet("amendment", self._serial, self.now, self._changed)
            self.channel.publish(stored.write(self._queue, amendment))
        self.channel.ack(self._spent)
        self._spent, self._changed = [], {}

    def save(self) -> None:
        if not self._saved:
            self.stage()
            self.channel.commit()


class Ledger:
    def __init__(self, server: Server, clock: Clock, queue: str) -> None:
        self._server = server
        self._clock = clock
        self._queue = queue

    @contextlib.contextmanager
    def open(self, link: Link | None = None) -> Iterator[Book]:
        """Saves when the block ends without an error. A `link` of the caller's must have heartbeats."""
        with contextlib.ExitStack() as stack:
            link = link or stack.enter_context(self._server.borrow(fenced=True))
            self._clock.now(link)  # so that checking it takes none of the lock's time
            channel = stack.enter_context(link.channel().with_transactions())
            declare_shared(link, self._queue, _ARGUMENTS, channel)
            book = Book(self._queue, channel, self._clock)
            yield book
            book.save()

    def post(self, link: Link, values: Mapping[str, Any], keep: float | None = None) -> None:
        """Set values, or with None drop them, without waiting for the lock."""
        now = self._clock.now(link) if keep else 0.0
        until = now + keep if keep else None
        items = {key: None if value is None else (value, until) for key, value in values.items()}
        properties = {"delivery_mode": 2, "expiration": int(keep * 1000) + 1 if keep else None}
        encoded = encode_properties(Message(b"", None, None, {}, properties))
        declare_shared(link, self._queue, _ARGUMENTS)
        channel = link.confirming
        channel.publish(stored.write(self._queue, Sheet("post", 0, now, items), encoded))
        channel.sync()
