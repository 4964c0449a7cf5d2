"""The list of workers, holders and queues. AMQP has no way to ask for one, so it is kept in a shared map."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from potatoq.core.storage.amqp.broker.browse import count
from potatoq.core.storage.amqp.broker.clock import Clock
from potatoq.core.storage.amqp.broker.shared_map import SharedMap
from potatoq.core.storage.amqp.connection.errors import Refusal
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import Server, probe
from potatoq.core.storage.ports.queues import LINE_PREFIX, Holder

# Each read takes the lock. In a larger fleet each client reads less often, to leave it free most of the time.
SMALL_FLEET = 3
REST_FACTOR = 4
LEAST_REST_SECONDS = 0.1  # for each further worker
MAX_REST_SECONDS = 5.0
KEEP_LINES = 30 * 24 * 3600.0  # longer than a message for one can be parked


class Registration(NamedTuple):
    holder: Holder
    left: float


class Listing(NamedTuple):
    leases: dict[str, Registration]  # by holder id
    journals: dict[str, str]  # the names of their queues, by holder id
    queues: list[str]


def _is_empty(link: Link, line: str) -> bool:
    census = probe(link, line)
    return census is None or not (any(census) or count(link, line, exact=True))


class AMQPRegistry:
    def __init__(self, server: Server, clock: Clock) -> None:
        self._server = server
        self._map = SharedMap(server, clock, "potatoq.roster")
        self._enrolled: dict[str, str] = {}  # the worker of each holder in this process
        self._recent: tuple[float, Listing] | None = None

    def heartbeat(self, worker: str, info: bytes, lease: float, holder_lease: float | None = None) -> None:
        with self._server.borrow(fenced=True) as link:
            values = {f"worker:{worker}": (info, lease)}
            if holder_lease:
                ids = [each for each, its in self._enrolled.copy().items() if its == worker] or [
                    each for each, entry in self.recent(link).leases.items() if entry.holder.worker == worker
                ]
                values |= {f"lease:{each}": (b"1", holder_lease) for each in ids}
            self._map.post(link, values)

    def leave(self, worker: str) -> None:
        with self._map.open() as shared:
            shared.drop(f"worker:{worker}")
            for holder_id, (its_worker, _, _) in shared.under("holder:").items():
                if its_worker == worker:
                    shared.drop(f"lease:{holder_id}")

    def workers(self) -> dict[str, bytes]:
        with self._map.open() as shared:
            return shared.under("worker:")

    def enrol(self, link: Link, holder: Holder, lease: float) -> None:
        self._enrolled[holder.id] = holder.worker
        record = holder.worker, holder.info, lease
        self._map.post(link, {f"lease:{holder.id}": (True, lease), f"holder:{holder.id}": (record, None)})

    def name_journal(self, link: Link, holder_id: str, queue: str | None) -> None:
        self._map.post(link, {f"journal:{holder_id}": (queue, None)})

    def forget(self, link: Link, holder_id: str) -> None:
        self._enrolled.pop(holder_id, None)
        self._recent = None
        self._map.post(link, {f"{kind}:{holder_id}": (None, None) for kind in ("holder", "lease", "journal")})

    def read(self, link: Link) -> Listing:
        started = time.monotonic()
        with self._map.open(link) as shared:
            leases = {}
            for holder_id, (worker, info, length) in shared.under("holder:").items():
                # The shared map forgets when a lease ran out.
                left = max(shared.left(f"worker:{worker}"), shared.left(f"lease:{holder_id}"), -length)
                leases[holder_id] = Registration(Holder(holder_id, worker, info), left)
            listing = Listing(leases, shared.under("journal:"), sorted(shared.under("queue:")))
            for line in listing.queues:
                if line.startswith(LINE_PREFIX) and not shared.get(f"line:{line}") and _is_empty(link, line):
                    link.confirming.delete_queue(line)
                    link.confirming.sync()
                    shared.drop(f"queue:{line}")
            crowd = len(shared.under("worker:")) - SMALL_FLEET
        now = time.monotonic()
        rest = max((now - started) * REST_FACTOR, LEAST_REST_SECONDS) * crowd
        self._recent = now + min(rest, MAX_REST_SECONDS), listing
        return listing

    def recent(self, link: Link) -> Listing:
        recent = self._recent
        return recent[1] if recent and time.monotonic() < recent[0] else self.read(link)

    def holder_ids(self, link: Link) -> list[str]:
        return list(self.read(link).leases)

    def use_line(self, link: Link, line: str) -> None:
        """Mark a line as in use. This takes the lock, so that no reader deletes it as unused meanwhile."""
        with self._map.open(link) as shared:
            shared.put(f"queue:{line}", True)
            shared.put(f"line:{line}", True, KEEP_LINES)
        self._recent = None

    def list_queues(self, link: Link, names: Sequence[str], exist: bool = True) -> None:
        if names:
            self._recent = None
            self._map.post(link, {f"queue:{name}": (exist or None, None) for name in names})

    def try_to_list(self, link: Link, names: Sequence[str]) -> None:
        """List the queues if we may. A user that only sends may have permissions for its own queues alone."""
        with contextlib.suppress(Refusal):
            self.list_queues(link, names)
