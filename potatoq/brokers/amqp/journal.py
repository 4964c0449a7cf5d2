"""What one holder holds, written to a queue of its own in the transaction that takes or settles it.

So a message is acknowledged as it is taken, and neither a lost connection nor the server's consumer timeout
hands a running task to somebody else. The queue keeps only its last few messages. Each entry has the new
deliveries and the numbers of all that are held, and repeats the older ones before they would drop out.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import msgspec

from potatoq.brokers.amqp import stored
from potatoq.brokers.amqp.browse import browse
from potatoq.brokers.amqp.topology import CLASSIC, QUORUM
from potatoq.brokers.ports.queues import Delivery
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import probe

LENGTH = 16


class Entry(msgspec.Struct, array_like=True):
    added: list[tuple[int, str, bytes]]
    held: list[int]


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
        self._needed = LENGTH  # how many of the last parts it takes to tell what is held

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

    def load(self, link: Link) -> bool:
        """False if it has no entry."""
        with browse(link, self.queue) as (_, arrivals):
            found = [part for each in arrivals if (part := stored.read(self.queue, each.body, Part))]
        parts = sorted({(part.entry, part.index): part for part in found}.items())
        seen: dict[int, Delivery] = {}
        entry = None
        for number, group in itertools.groupby((part for _, part in parts), lambda part: part.entry):
            pieces = list(group)
            self._number = max(self._number, number)
            if len(pieces) == pieces[0].of:
                entry = msgspec.msgpack.decode(b"".join(piece.data for piece in pieces), type=Entry)
                seen.update((fields[0], Delivery(*fields)) for fields in entry.added)
        self.held = {seq: seen[seq] for seq in sorted(entry.held) if seq in seen} if entry else {}
        self._needed = LENGTH
        return entry is not None

    def write(self, channel: Channel, held: dict[int, Delivery], added: Sequence[Delivery]) -> None:
        """Add an entry to the channel's transaction. The caller sets `held` once that is committed."""
        if len(added) == len(held):
            self._needed = 0
        data = _encode(added, held)
        if self._needed and self._needed + len(data) // stored.MAX_BYTES >= LENGTH:
            data, self._needed = _encode(list(held.values()), held), 0
        size = max(stored.MAX_BYTES, len(data) // LENGTH + 1)
        starts = range(0, len(data), size)
        self._number += 1
        self._needed += len(starts)
        for index, start in enumerate(starts):
            channel.publish(
                stored.write(self.queue, Part(self._number, index, len(starts), data[start : start + size]))
            )


def _encode(added: Sequence[Delivery], held: dict[int, Delivery]) -> bytes:
    return msgspec.msgpack.encode(Entry([(each.seq, each.queue, each.payload) for each in added], list(held)))
