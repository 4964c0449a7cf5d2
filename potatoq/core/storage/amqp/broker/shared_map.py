"""A map that all clients share, kept in a queue as one full copy (the token) and the amendments made since.

The queue has a single active consumer, so subscribing is taking a lock, which the server frees when the
channel closes. Its owner changes the map in a transaction, together with whatever else it publishes.
"""

from __future__ import annotations

import _thread
import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from potatoq.core.errors import StorageError
from potatoq.core.storage.amqp.broker import stored
from potatoq.core.storage.amqp.broker.clock import Clock
from potatoq.core.storage.amqp.broker.topology import QUORUM, declare_shared
from potatoq.core.storage.amqp.connection.channel import MAX_PREFETCH, Channel
from potatoq.core.storage.amqp.connection.codec import TRANSIENT, Arrival, Publication, encode_properties
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import Server
from potatoq.core.support.properties import cached_property
from potatoq.core.wire.envelope import Message

MAX_AMENDMENTS = 12
# A quorum queue keeps its whole log back to its oldest message, so the token is renewed now and then.
MAX_TOKEN_AGE = 60.0
LINGER_SECONDS = 0.02
MAX_HOLD_SECONDS = 1.0  # then a lingering lock is freed, so that amendments do not pile up
_HELLO = b"hello"
_ARGUMENTS = QUORUM | {"x-single-active-consumer": True}

Item = tuple[Any, float | None]  # a value, and when it lapses
Items = dict[str, Item | None]


class Update(msgspec.Struct, array_like=True):
    # A token is the whole map. A post is an amendment made without the lock, so it has no serial.
    kind: Literal["token", "amendment", "post"]
    serial: int
    written_at: float
    encoded_items: msgspec.Raw  # until they are needed, since as objects they take many times the memory

    def items(self) -> Items:
        try:
            return msgspec.msgpack.decode(self.encoded_items, type=Items)
        except (ValueError, RecursionError):  # potatoq did not write it
            return {}


def _encode(items: Mapping[str, Item | None]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(items))


def _paginate(items: Items) -> list[Items]:
    """Split them so that each page fits in a message."""
    if len(msgspec.msgpack.encode(items)) <= stored.MAX_BYTES:
        return [items]
    pages: list[Items] = []
    room = 0
    for key, item in items.items():
        if (size := len(msgspec.msgpack.encode((key, item)))) > room:
            pages.append({})
            room = stored.MAX_BYTES
        pages[-1][key] = item
        room -= size
    return pages


class LockedMap:
    """The contents of a shared map, for the client that holds its lock."""

    def __init__(self, queue: str, channel: Channel, clock: Clock) -> None:
        self.channel = channel
        self.size = 0  # in bytes, as it was read
        self._queue = queue
        self._updates: list[Update] = []  # those that count, in the order in which they apply
        self._changed: Items = {}
        self._serial = 0
        self._kept: list[int] = []
        self._spent: list[int] = []
        self._renew = False
        self._written_at = 0.0
        self._saved = False
        self._keys_under: dict[str, dict[str, None]] = {}  # by prefix, with some that have been dropped
        self._inbox: list[Arrival] = []
        self._read()
        self._read_at = time.monotonic()
        self.now = clock.now(channel.link)

    def may_be_kept(self) -> bool:
        """Whether the lock is still ours, and no other client has said that it waits for it."""
        try:
            self.channel.link.drain()
            self.channel.check()
        except StorageError:
            return False
        is_wanted = any(arrival.body == _HELLO for arrival in self._inbox)
        return not is_wanted and time.monotonic() - self._read_at < MAX_HOLD_SECONDS

    def reopen(self, clock: Clock) -> None:
        self._saved, self.now = False, clock.now(self.channel.link)

    def _read(self) -> None:
        inbox = self._inbox
        self._take_lock(inbox)
        # Whatever earlier owners of the lock wrote is ahead of a barrier that is sent now.
        barrier = os.urandom(16).hex().encode()
        self._send_marker(barrier)
        updates: list[Update] = []
        while True:
            self.channel.expect(lambda: inbox)
            arrivals, inbox[:] = inbox[:], []
            for arrival in arrivals:
                if update := stored.read(self._queue, arrival.body, Update):
                    updates.append(update)
                    self.size += len(arrival.body)
                (self._kept if update else self._spent).append(arrival.tag)
            if any(arrival.body == barrier for arrival in arrivals):
                # A large map takes many updates, even when it has just been renewed.
                self._renew |= len(updates) > MAX_AMENDMENTS + 2 * self.size // stored.MAX_BYTES
                return self._arrange(updates)
            if len(self._kept) + len(self._spent) >= MAX_PREFETCH:  # nothing more comes until some go
                self._arrange(updates)
                self._write_token(self._written_at)
                updates = [Update("token", self._serial, self._written_at, _encode(self._items))]
                del self._items  # more is to come
                self.channel.commit()

    def _take_lock(self, inbox: list[Arrival]) -> None:
        """Wait until we are the active consumer. The server shows that only by delivering a message."""
        link = self.channel.link
        self.channel.consume(self._queue, inbox, MAX_PREFETCH)
        self.channel.sync()
        deadline, patience = time.monotonic() + link.timeout, 0.03
        while not self.channel.wait(lambda: inbox, patience):
            if time.monotonic() > deadline:
                raise StorageError(f"RabbitMQ at {link.url}: another client is holding {self._queue!r}")
            self._send_marker(_HELLO)  # in case the queue is empty
            patience = 0.5

    def _send_marker(self, body: bytes) -> None:
        self.channel.publish(Publication("", self._queue, TRANSIENT, body))
        self.channel.commit()

    def _arrange(self, updates: list[Update]) -> None:
        """Old updates that the server brought back after a crash are told by their serials."""
        tokens = [update for update in updates if update.kind == "token"]
        token = max(tokens, key=lambda update: update.serial, default=Update("token", 0, 0.0, _encode({})))
        newer = sorted(
            (update for update in updates if update.serial > token.serial), key=lambda update: update.serial
        )
        posts = [update for update in updates if update.kind == "post"]
        self._updates = [token, *newer, *posts]
        self._serial = (newer[-1] if newer else token).serial
        self._written_at = token.written_at
        self._renew |= bool(posts) or len(tokens) != 1

    @cached_property
    def _items(self) -> dict[str, Item]:
        items: Items = {}
        for update in self._updates:
            items.update(update.items())
        return {key: item for key, item in items.items() if item}

    def select(self, is_wanted: Callable[[str, Any], bool]) -> dict[str, Any]:
        """Some of the values that the map had when it was locked. The rest are never all in memory."""
        found = {}
        for update in self._updates:
            for key, item in update.items().items():
                if item and is_wanted(key, item[0]) and (item[1] is None or item[1] > self.now):
                    found[key] = item[0]
                elif key in found:
                    del found[key]
        return found

    def discard(self) -> None:
        """Free the memory of a map that is no longer locked."""
        self._updates, self._items, self._keys_under = [], {}, {}

    def get(self, key: str, default: Any = None) -> Any:
        value, until = self._items.get(key) or (default, None)
        return value if until is None or until > self.now else default

    def left(self, key: str) -> float:
        """The seconds until a value lapses."""
        _, until = self._items.get(key) or (None, -math.inf)
        return math.inf if until is None else until - self.now

    def under(self, prefix: str) -> dict[str, Any]:
        """The values whose keys start with a prefix, by the rest of their keys."""
        items, keys = self._items, self._keys_under.get(prefix)
        if keys is None:
            keys = self._keys_under[prefix] = {key: None for key in items if key.startswith(prefix)}
        return {
            key[len(prefix) :]: item[0]
            for key in keys
            if (item := items.get(key)) and (item[1] is None or item[1] > self.now)
        }

    def put(self, key: str, value: Any, keep: float | None = None) -> None:
        self._items[key] = self._changed[key] = value, None if keep is None else self.now + keep
        for prefix, keys in self._keys_under.items():
            if key.startswith(prefix):
                keys[key] = None

    def drop(self, key: str) -> None:
        if self._items.pop(key, None):
            self._changed[key] = None

    def get_bytes(self, key: str) -> bytes | None:
        pieces = self.under(f"{key}/")
        if not pieces:
            whole: bytes | None = self.get(key)
            return whole
        is_whole = len(pieces) == next(iter(pieces.values()))[0]
        return b"".join(pieces[name][1] for name in sorted(pieces, key=int)) if is_whole else None

    def put_bytes(self, key: str, data: bytes) -> None:
        """Store the data, in pieces if it is too large for one message."""
        self.drop_bytes(key)
        if len(starts := range(0, len(data), stored.MAX_BYTES)) <= 1:
            self.put(key, data)
            return
        for start in starts:
            self.put(f"{key}/{start}", (len(starts), data[start : start + stored.MAX_BYTES]))

    def drop_bytes(self, key: str) -> None:
        for name in key, *(f"{key}/{start}" for start in self.under(f"{key}/")):
            self.drop(name)

    def _amend(self, pages: Iterable[Items], now: float) -> None:
        for page in pages:
            self._serial += 1
            update = Update("amendment", self._serial, now, _encode(page))
            self.channel.publish(stored.write(self._queue, update))

    def _write_token(self, now: float) -> None:
        """Write the whole map anew.

        What does not fit in the token goes ahead of it as amendments, since a crash may keep only the start.
        """
        live: Items = {key: item for key, item in self._items.items() if item[1] is None or item[1] > now}
        first, *rest = _paginate(live)
        if rest and self._changed:
            self._amend(_paginate(self._changed), now)
        serial = self._serial = self._serial + 1
        self._amend(rest, now)
        self.channel.publish(stored.write(self._queue, Update("token", serial, now, _encode(first))))
        self.channel.ack(self._kept + self._spent)
        self._kept, self._spent, self._changed = [], [], {}
        self._renew, self._written_at = False, now

    def stage(self) -> None:
        """Add the changes to the channel's transaction, for a caller that commits it itself."""
        self._saved = True
        if self._renew or abs(self.now - self._written_at) > MAX_TOKEN_AGE:
            self._write_token(self.now)
            return
        if self._changed:
            self._amend(_paginate(self._changed), self.now)
        self.channel.ack(self._spent)
        self._spent, self._changed = [], {}

    def save(self) -> None:
        if not self._saved:
            self.stage()
            self.channel.commit()


class _Hold:
    """A locked map, with what to close in order to free it."""

    def __init__(self, shared: LockedMap, stack: contextlib.ExitStack) -> None:
        self.shared, self.stack = shared, stack
        self.used_at = time.monotonic()

    def end(self) -> None:
        link = self.shared.channel.link
        if link.pid != os.getpid():  # the parent's, which must hear nothing of this
            link.drop()
        self.stack.close()


class SharedMap:
    def __init__(self, server: Server, clock: Clock, queue: str) -> None:
        self._server = server
        self._clock = clock
        self._queue = queue
        self._lingering: deque[_Hold] = deque()  # whoever takes one out owns it

    @contextlib.contextmanager
    def open(self, link: Link | None = None, linger: bool = False) -> Iterator[LockedMap]:
        """Saves when the block ends without an error. A `link` of the caller's must have heartbeats.

        Taking the lock means reading the whole map. With `linger` the lock is kept for a moment, unless
        another client wants it, so that a run of calls reads the map once.
        """
        with contextlib.ExitStack() as stack:
            if hold := self._resume():
                stack.push(hold.stack)
                shared = hold.shared
                shared.reopen(self._clock)
            else:
                link = link or stack.enter_context(self._server.borrow(fenced=True))
                self._clock.now(link)  # so that checking it takes none of the lock's time
                channel = stack.enter_context(link.channel().with_transactions())
                declare_shared(link, self._queue, _ARGUMENTS, channel)
                shared = LockedMap(self._queue, channel, self._clock)
            yield shared
            shared.save()
            if linger and shared.may_be_kept():
                self._linger(_Hold(shared, hold.stack.pop_all() if hold else stack.pop_all()))

    def let_go(self) -> None:
        if hold := self._take():
            hold.end()

    def _take(self) -> _Hold | None:
        try:
            return self._lingering.pop()
        except IndexError:
            return None

    def _resume(self) -> _Hold | None:
        if hold := self._take():
            is_ours = hold.shared.channel.link.pid == os.getpid()
            if is_ours and time.monotonic() - hold.used_at < 2 * LINGER_SECONDS and hold.shared.may_be_kept():
                return hold
            hold.end()
        return None

    def _linger(self, hold: _Hold) -> None:
        def end_unless_taken() -> None:
            time.sleep(LINGER_SECONDS)
            with contextlib.suppress(ValueError):
                self._lingering.remove(hold)
                hold.end()

        try:
            self._lingering.append(hold)
            _thread.start_new_thread(end_unless_taken, ())
        except BaseException as error:  # a time limit, or Python is shutting down
            self.let_go()
            if not isinstance(error, RuntimeError):
                raise

    def post(self, link: Link, values: Mapping[str, tuple[Any, float | None]]) -> None:
        """Set values, each for so many seconds or for good, or with None drop them. Waits for no lock."""
        keeps = [keep or math.inf for _, keep in values.values()]
        now = self._clock.now(link) if min(keeps) < math.inf else 0.0
        items = {
            key: None if value is None else (value, now + keep if keep else None)
            for key, (value, keep) in values.items()
        }
        expiration = int(max(keeps) * 1000) + 1 if max(keeps) < math.inf else None
        properties = {"delivery_mode": 2, "expiration": expiration}
        encoded = encode_properties(Message(b"", None, None, {}, properties))
        declare_shared(link, self._queue, _ARGUMENTS)
        channel = link.confirming
        channel.publish(stored.write(self._queue, Update("post", 0, now, _encode(items)), encoded))
        channel.sync()
