"""Claims in one server and messages in another, where no single step can cover both.

A run is claimed first and sent after, so it is never doubled. The broker is tried just before the claim, so
an outage claims nothing. What can still be lost is a run whose sender or broker fails between the two steps.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

import msgspec

from potatoq.brokers.ports.queues import Queues
from potatoq.brokers.ports.schedules import Change, Note, Record, ScheduleStore, View
from potatoq.scheduler import history
from potatoq.scheduler import state as states

logger = logging.getLogger("celery.beat")


class RelayedStore:
    def __init__(self, store: ScheduleStore, queues: Queues) -> None:
        self._store = store
        self._queues = queues
        self._unanswered: list[tuple[str, Change]] = []

    def commit(self, changes: Sequence[Change]) -> list[int | None]:
        self._settle_unanswered()
        sending = [change for change in changes if change.send]
        if not sending:
            return self._store.commit(changes)
        self._queues.depth(sending[0].send[0].queue.name)  # raises if the broker is down
        claim = os.urandom(8).hex()
        self._unanswered = [(claim, change) for change in sending]
        results = self._store.commit([_claimed(change, claim) for change in changes])
        self._unanswered = []
        self._send([change for change, won in zip(changes, results, strict=True) if won and change.send])
        return results

    def _settle_unanswered(self) -> None:
        """A commit whose reply was lost may have won its claims, and then nobody else will send the runs."""
        if not self._unanswered:
            return
        records = self._store.read([change.key for _, change in self._unanswered])
        values = {record.key: record.value or b"" for record in records}
        won = [change for claim, change in self._unanswered if claim.encode() in values.get(change.key, b"")]
        self._unanswered = []
        self._send(won)

    def _send(self, changes: list[Change]) -> None:
        if not changes:
            return
        try:
            self._queues.send([message for change in changes for message in change.send])
        except Exception as error:  # the claims are won, so the caller must not try again
            names = sorted({str(each.message.headers.get("periodic")) for c in changes for each in c.send})
            logger.error(
                "The broker failed while runs of %s were being sent: %s. They may be lost, and are not sent "
                "again, since that might run them twice.",
                ", ".join(map(repr, names)),
                error,
            )
            self._store.add_notes([history.uncertain(note) for change in changes for note in change.notes])

    def attend(self, worker: str, digest: str, lease: float, rank: int = 0) -> View:
        self._settle_unanswered()
        return self._store.attend(worker, digest, lease, rank)

    def leave(self, worker: str) -> None:
        self._settle_unanswered()
        self._store.leave(worker)

    def view(self) -> View:
        return self._store.view()

    def declare(self, digest: str, entries: bytes) -> None:
        self._store.declare(digest, entries)

    def declared(self, digest: str) -> bytes | None:
        return self._store.declared(digest)

    def changes(self, since: int) -> tuple[int, list[Record]]:
        return self._store.changes(since)

    def read(self, keys: Sequence[str]) -> list[Record]:
        return self._store.read(keys)

    def add_notes(self, notes: Sequence[Note]) -> None:
        self._store.add_notes(notes)

    def history(self, entry: str, limit: int) -> list[Note]:
        return self._store.history(entry, limit)

    def expire_history(self, before: float) -> None:
        self._store.expire_history(before)

    def wait(self, timeout: float) -> None:
        self._store.wait(timeout)

    def clear(self) -> None:
        self._store.clear()

    def close(self) -> None:
        self._store.close()


def _claimed(change: Change, claim: str) -> Change:
    if not change.send or change.value is None:
        return change
    value = states.encode(states.evolve(states.decode(change.value), claim=claim))
    return msgspec.structs.replace(change, value=value, send=())
