"""What one holder holds, written to a queue of its own as it takes and settles.

So a message is acknowledged as it is taken, and neither a lost connection nor the server's consumer timeout
hands a running task to somebody else. The queue keeps only its last few messages. Each entry has the new
deliveries and the numbers of all that are held, and repeats the older ones before they would drop out.

A server that crashes keeps any part of a transaction. So a move takes two: the first makes the copies, and
the second removes the originals and seals the entry. An entry with no seal has two lists, one for a holder
that died between the two, and one for a server that did.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

import msgspec

from potatoq.brokers.amqp import stored
from potatoq.brokers.amqp.browse import browse
from potatoq.brokers.amqp.restarts import boot_id
from potatoq.brokers.amqp.topology import CLASSIC, QUORUM
from potatoq.brokers.ports.queues import Delivery
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import probe

SPAN = 16  # what is held can always be told from this many of the last messages
# Making room can outlast a crash that the newcomer does not, so there is room for the span before it too.
LENGTH = 2 * SPAN + 2


class Entry(msgspec.Struct, array_like=True):
    added: list[tuple[int, str, bytes]]
    held: list[int]
    boot: bytes = b""  # of the server that it was written to; a seal has none
    held_after_crash: list[int] = []


class Part(msgspec.Struct, array_like=True):
    entry: int
    index: int
    of: int
    data: bytes


class Journal:
    def __init__(self, holder_id: str) -> None:
        self.queue = f"potatoq.held.{holder_id}"
        # An exclusive queue. Only the connection that has it writes, so a writer that was cut off is fenced.
        self.lock = f"potatoq.holder.{holder_id}"
        self.held: dict[int, Delivery] = {}
        self._number = 0
        self._boot = b""
        self._writer: Link | None = None
        self._needed = SPAN  # how many of the last parts it takes to tell what is held

    def declare(self, link: Link, replicated: bool) -> None:
        link.confirming.declare_queue(
            self.queue, (QUORUM if replicated else CLASSIC) | {"x-max-length": LENGTH}
        )
        link.confirming.sync()

    def delete(self, link: Link) -> None:
        link.confirming.delete_queue(self.queue)
        link.confirming.sync()

    def exists(self, link: Link) -> bool:
        return probe(link, self.queue) is not None

    def load(self, link: Link) -> None:
        """Needed on each connection before it writes."""
        self._boot = boot_id(link)
        with browse(link, self.queue) as (_, arrivals):
            found = [part for each in arrivals if (part := stored.read(self.queue, each.body, Part))]
        parts = sorted({(part.entry, part.index): part for part in found}.items())
        seen: dict[int, Delivery] = {}
        last = Entry([], [])
        for number, group in itertools.groupby((part for _, part in parts), lambda part: part.entry):
            pieces = list(group)
            self._number = max(self._number, number)
            if len(pieces) == pieces[0].of:
                last = msgspec.msgpack.decode(b"".join(piece.data for piece in pieces), type=Entry)
                seen.update((fields[0], Delivery(*fields)) for fields in last.added)
        # A server that stops in good order says so first, and keeps all of each transaction.
        crashed = last.boot not in (b"", self._boot) and not (self._writer and self._writer.was_dismissed)
        held = last.held_after_crash if crashed else last.held
        self.held = {seq: seen[seq] for seq in sorted(held) if seq in seen}
        self._needed = SPAN

    def write(
        self,
        channel: Channel,
        staying: Collection[int],
        leaving: Collection[int] = (),
        taken: Sequence[Delivery] = (),
    ) -> None:
        """Add an entry to the transaction that copies what is leaving. It needs a seal if anything moves."""
        older = [*staying, *leaving]

        def encode(added: Sequence[Delivery]) -> bytes:
            rows = [(each.seq, each.queue, each.payload) for each in added]
            in_any_case = older + [each.seq for each in taken]
            return msgspec.msgpack.encode(Entry(rows, list(staying), self._boot, in_any_case))

        if not older:
            self._needed = 0
        data = encode(taken)
        if self._needed and self._needed + len(data) // stored.MAX_BYTES >= SPAN - 1:
            data, self._needed = encode([*(self.held[seq] for seq in older), *taken]), 0
        self._publish(channel, data)

    def rewrite(self, channel: Channel) -> None:
        self._needed = SPAN
        self.write(channel, self.held)

    def seal(self, channel: Channel, held: Collection[int]) -> None:
        self._publish(channel, msgspec.msgpack.encode(Entry([], list(held))))

    def _publish(self, channel: Channel, data: bytes) -> None:
        self._writer = channel.link
        size = max(stored.MAX_BYTES, len(data) // (SPAN - 1) + 1)
        starts = range(0, len(data), size)
        self._number += 1
        self._needed += len(starts)
        for index, start in enumerate(starts):
            part = Part(self._number, index, len(starts), data[start : start + size])
            channel.publish(stored.write(self.queue, part))
