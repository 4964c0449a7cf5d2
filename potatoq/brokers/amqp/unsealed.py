"""Copies of tasks that share a transaction with a ledger, of which a crash may keep only the ledger's part.

The copies go in with that part, and a second transaction takes them out. Whoever still finds them after a
restart cannot tell whether the tasks were queued, and makes them dead letters.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import msgspec

from potatoq.brokers.amqp import stored
from potatoq.brokers.amqp.ledger import Book
from potatoq.brokers.amqp.letters import bury, commit_keeping
from potatoq.brokers.amqp.restarts import boot_id
from potatoq.drivers.amqp.codec import Publication
from potatoq.drivers.amqp.link import Link
from potatoq.exceptions import StorageError

CRASHED = "outcome unknown: the server crashed as this was being sent, so it may also be in its queue"
_KEY = "unsealed"


class Unsealed:
    def __init__(self) -> None:
        self._boot: tuple[Link, bytes] | None = None

    def _boot_of(self, link: Link) -> bytes:
        if not (known := self._boot) or known[0] is not link:
            known = self._boot = link, boot_id(link)
        return known[1]

    def commit(self, book: Book, tasks: Sequence[Publication]) -> None:
        copies = msgspec.msgpack.encode(tasks)
        if copied := tasks and len(copies) <= stored.MAX_BYTES // 2:
            book.put(_KEY, (self._boot_of(book.channel.link), copies))
        book.stage()
        commit_keeping(book.channel, tasks)
        if copied:
            book.drop(_KEY)
            with contextlib.suppress(StorageError):  # the next to open the book does it
                book.stage()
                book.channel.commit()

    def settle(self, book: Book) -> None:
        if found := book.get(_KEY):
            link, (boot, copies) = book.channel.link, found
            if boot != self._boot_of(link):
                bury(link, msgspec.msgpack.decode(copies, type=list[Publication]), CRASHED)
            book.drop(_KEY)
