"""What one holder holds, written to a queue of its own as it takes and settles.

A message is copied here and acknowledged before it is handed out, so neither a lost connection nor the
server's consumer timeout gives a running task to somebody else. Each entry has the new copies and the numbers
of all that are held. Now and then a checkpoint repeats every copy, and the entries before it are removed.

A message is acknowledged in the transaction of the entry that first lists it as held. A server that crashes
may keep any part of a transaction, so the copy must be in an earlier entry, which lists it for that case.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence

import msgspec

from potatoq.core.storage.amqp.broker import stored
from potatoq.core.storage.amqp.broker.browse import browse
from potatoq.core.storage.amqp.broker.topology import CLASSIC, QUORUM
from potatoq.core.storage.amqp.connection.channel import Channel
from potatoq.core.storage.amqp.connection.codec import TRANSIENT, Publication
from potatoq.core.storage.amqp.connection.errors import Rejection
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import probe
from potatoq.core.storage.ports.queues import Delivery

# A checkpoint is due once the entries since the last one outweigh it by this much.
SPARE_BYTES = 16 * 1024 * 1024
MIN_ENTRY_WEIGHT = 32 * 1024
_BOOT_QUEUE = "potatoq.boot"


class Entry(msgspec.Struct, array_like=True):
    added: list[tuple[int, str, bytes]]
    held: list[int]
    boot: bytes = b""  # the server's boot id, set only along with `held_after_crash`
    held_after_crash: list[int] = []
    moving: dict[int, str] = {}


class Part(msgspec.Struct, array_like=True):
    entry: int
    index: int
    of: int
    data: bytes


class HeldLog:
    def __init__(self, holder_id: str) -> None:
        self.queue = f"potatoq.held.{holder_id}"
        # An exclusive queue. Only the connection that has it writes, so a writer that was cut off is fenced.
        self.lock = f"potatoq.holder.{holder_id}"
        self.held: dict[int, Delivery] = {}
        self.coming: list[Delivery] = []  # copied, and not yet acknowledged
        self.moving: dict[int, str] = {}  # those that may have reached another queue, with their send ids
        self._number = 0
        self._boot = b""
        self._writer: Link | None = None
        self._part_bytes = stored.MAX_BYTES
        self._room = 0  # bytes that may be written before the next checkpoint
        self._first_needed = 0  # the number of the oldest entry that is still needed
        self._needed = self._spent = 0  # how many parts are still needed, and how many are not

    def declare(self, link: Link, replicated: bool) -> None:
        link.confirming.declare_queue(self.queue, QUORUM if replicated else CLASSIC)
        link.confirming.sync()
        self._room = self._needed = self._spent = 0

    def exists(self, link: Link) -> bool:
        return probe(link, self.queue) is not None

    def load(self, link: Link) -> None:
        """Read the log back. Each new connection must do this before it writes."""
        self._boot = boot_id(link)
        for _ in range(3):  # a live holder may remove entries while they are being read
            with browse(link, self.queue) as (_, arrivals):
                found = [part for each in arrivals if (part := stored.read(self.queue, each.body, Part))]
            if self._replay(found):
                break
        # Release 0.1.0 limited the queue's length, and made its parts large enough to fit.
        self._part_bytes = max([stored.MAX_BYTES, *(len(part.data) for part in found)])
        self._spent = sum(part.entry < self._first_needed for part in found)
        self._needed, self._room = len(found) - self._spent, 0

    def _replay(self, found: list[Part]) -> bool:
        """False if the copy of a held message is missing."""
        parts = sorted({(part.entry, part.index): part for part in found}.items())
        seen: dict[int, tuple[int, Delivery]] = {}
        last, last_number = Entry([], []), 0
        for number, group in itertools.groupby((part for _, part in parts), lambda part: part.entry):
            pieces = list(group)
            self._number = max(self._number, number)
            if len(pieces) == pieces[0].of:
                last = msgspec.msgpack.decode(b"".join(piece.data for piece in pieces), type=Entry)
                seen.update((fields[0], (number, Delivery(*fields))) for fields in last.added)
                last_number = number
        # A server that stops in good order says so first, and keeps all of each transaction.
        crashed = last.boot not in (b"", self._boot) and not (self._writer and self._writer.was_dismissed)
        held = last.held_after_crash if crashed else last.held
        self.held = {seq: seen[seq][1] for seq in sorted(held) if seq in seen}
        self.coming, self.moving = [], last.moving
        listed = {*last.held, *last.held_after_crash} & seen.keys()
        self._first_needed = min((seen[seq][0] for seq in listed), default=last_number)
        return len(self.held) == len(held)

    def write(self, channel: Channel, added: Sequence[Delivery] = ()) -> None:
        """Publish an entry, which the caller must see stored before the next."""
        self._trim(channel.link)
        self._writer = channel.link
        self._number += 1
        if is_checkpoint := self._room <= 0:
            added = [*self.held.values(), *self.coming]
        entry = Entry([(each.seq, each.queue, each.payload) for each in added], list(self.held))
        entry.moving = self.moving
        if self.coming:
            entry.boot, entry.held_after_crash = self._boot, entry.held + [each.seq for each in self.coming]
        data = msgspec.msgpack.encode(entry)
        if is_checkpoint:
            self._first_needed, self._spent, self._needed = self._number, self._needed, 0
            self._room = len(data) + SPARE_BYTES
        else:
            self._room -= max(len(data), MIN_ENTRY_WEIGHT)
        starts = range(0, len(data), self._part_bytes)
        self._needed += len(starts)
        for index, start in enumerate(starts):
            part = Part(self._number, index, len(starts), data[start : start + self._part_bytes])
            channel.publish(stored.write(self.queue, part))

    def _trim(self, link: Link) -> None:
        """Remove old entries. A length limit would not do, since a policy can make it refuse new ones."""
        if not self._spent:
            return
        with browse(link, self.queue, most=self._spent) as (channel, arrivals):
            parts = {each.tag: stored.read(self.queue, each.body, Part) for each in arrivals}
            channel.ack([tag for tag, part in parts.items() if not part or part.entry < self._first_needed])
            channel.commit()
        self._spent = 0


def boot_id(link: Link) -> bytes:
    """An id that changes when the server restarts, since it is a message that no restart keeps.

    While the node that has its queue is down, each call returns a new one.
    """
    try:
        # Full at one message, so of two that find it empty only the first gets its id in.
        link.confirming.declare_queue(
            _BOOT_QUEUE, CLASSIC | {"x-max-length": 1, "x-overflow": "reject-publish"}
        )
        while True:
            with browse(link, _BOOT_QUEUE) as (_, arrivals):
                if arrivals:
                    return arrivals[0].body
            link.unconfirmed.publish(Publication("", _BOOT_QUEUE, TRANSIENT, os.urandom(16)))
            link.unconfirmed.census(_BOOT_QUEUE)
    except Rejection as error:
        if error.code == 404:
            return os.urandom(16)
        raise
