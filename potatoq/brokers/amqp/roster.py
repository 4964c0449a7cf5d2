"""The list of what is out there, which AMQP cannot give: workers, holders, queues and the ladder's rungs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from potatoq.brokers.amqp.clock import Clock
from potatoq.brokers.amqp.ledger import Ledger
from potatoq.brokers.ports.queues import Holder
from potatoq.drivers.amqp.errors import Refusal
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import Server


class Roster:
    def __init__(self, server: Server, clock: Clock) -> None:
        self._server = server
        self._ledger = Ledger(server, clock, "potatoq.roster")

    def heartbeat(self, worker: str, info: bytes, lease: float) -> None:
        with self._server.borrow(fenced=True) as link:
            self._ledger.post(link, {f"worker:{worker}": info}, lease)

    def leave(self, worker: str) -> None:
        with self._ledger.open() as book:
            book.drop(f"worker:{worker}")
            for holder_id, (its_worker, _, _) in book.under("holder:").items():
                if its_worker == worker:
                    book.drop(f"lease:{holder_id}")

    def workers(self) -> dict[str, bytes]:
        with self._ledger.open() as book:
            return book.under("worker:")

    def enrol(self, link: Link, holder: Holder, lease: float) -> None:
        self._ledger.post(link, {f"lease:{holder.id}": True}, lease)
        self._ledger.post(link, {f"holder:{holder.id}": (holder.worker, holder.info, lease)})

    def forget(self, link: Link, holder_id: str) -> None:
        self._ledger.post(link, {f"holder:{holder_id}": None, f"lease:{holder_id}": None})

    def lapsed(self) -> list[tuple[Holder, float]]:
        """The holders that no heartbeat renews, each with the length of its lease."""
        with self._ledger.open() as book:
            return [
                (Holder(holder_id, worker, info), lease)
                for holder_id, (worker, info, lease) in book.under("holder:").items()
                if book.get(f"worker:{worker}") is None and not book.get(f"lease:{holder_id}")
            ]

    def list_queues(self, link: Link, names: Sequence[str], exist: bool = True) -> None:
        if names:
            self._ledger.post(link, {f"queue:{name}": exist or None for name in names})

    def try_to_list(self, link: Link, names: Sequence[str]) -> None:
        """A user that only sends may have permissions for nothing but its own queues."""
        with contextlib.suppress(Refusal):
            self.list_queues(link, names)

    def queues(self, link: Link) -> list[str]:
        with self._ledger.open(link) as book:
            return sorted(book.under("queue:"))
