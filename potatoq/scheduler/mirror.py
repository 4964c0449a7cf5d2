"""A scheduler's copy of the stored state, kept current at a cost in proportion to what changed."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence

import msgspec

from potatoq.brokers.ports.schedules import MAX_CHANGES, Change, Record, ScheduleStore, View
from potatoq.exceptions import StorageError
from potatoq.scheduler import state as states
from potatoq.scheduler.state import State

logger = logging.getLogger("celery.beat")

RESTORED = "restored"  # the key that says that a worker has refilled this generation of the store
RELOAD_AFTER = 12 * 3600.0  # a store reports deletions for a day


def commit_all(store: ScheduleStore, changes: Sequence[Change]) -> list[int | None]:
    return [
        revision
        for start in range(0, len(changes), MAX_CHANGES)
        for revision in store.commit(changes[start : start + MAX_CHANGES])
    ]


class Mirror:
    def __init__(self, store: ScheduleStore) -> None:
        self._store = store
        self.generation: str | None = None
        self.revision = 0
        self.synced_at = 0.0
        self.states: dict[str, State] = {}
        self.revisions: dict[str, int] = {}
        self.unreadable: dict[str, str] = {}
        self.archived_tasks: set[str] = set()
        self.doubtful: set[str] = set()  # keys whose commit met a conflict

    def sync(self, view: View) -> list[str] | None:
        """Catch up, and return the keys that changed, or None if any may have."""
        if view.generation != self.generation or view.now - self.synced_at > RELOAD_AFTER:
            self._reload(view)
            return None
        records: list[Record] = []
        if view.revision != self.revision:
            revision, records = self._store.changes(self.revision)
            if revision < self.revision:
                raise StorageError("the schedule store has just lost data")
            self.revision = revision
        for record in records:
            self._take(record)
        changed = [record.key for record in records]
        if unexplained := list(self.doubtful.difference(changed)):
            found = {record.key: record for record in self._store.read(unexplained)}
            for key in unexplained:
                self._take(found.get(key) or Record(key, None, 0))
        changed += unexplained
        self.doubtful.clear()
        self.synced_at = view.now
        return None if any(map(states.is_task_key, changed)) else changed

    def _reload(self, view: View) -> None:
        self.revision, records = self._store.changes(0)
        self.generation, self.synced_at = view.generation, view.now
        self.states, self.revisions, self.unreadable = {}, {}, {}
        self.archived_tasks, self.doubtful = set(), set()
        for record in records:
            self._take(record)

    def _take(self, record: Record) -> None:
        key, value = record.key, record.value
        if states.is_task_key(key):
            update = self.archived_tasks.discard if value is None else self.archived_tasks.add
            update(key.partition(":")[2])
            return
        if not states.is_entry_key(key):
            return
        self.forget(key)
        if value is not None:
            self.revisions[key] = record.revision
            try:
                self.states[key] = states.decode(value)
            except states.Unreadable as error:
                self.unreadable[key] = str(error)

    def forget(self, key: str) -> None:
        self.states.pop(key, None)
        self.revisions.pop(key, None)
        self.unreadable.pop(key, None)

    def wrote(self, key: str, state: State | None, revision: int) -> None:
        if state is None:
            self.forget(key)
        else:
            self.states[key], self.revisions[key] = state, revision
        if revision == self.revision + 1:  # nobody else wrote in between, so there is nothing to fetch
            self.revision = revision

    def restore(self, view: View, sent_until: float | None = None) -> None:
        """Put back what the store has lost.

        A former leader's copy is exact. Anyone else's is older, so it passes `sent_until`: the last time it saw
        a leader at work.
        """
        stored = {record.key: record for record in self._store.changes(0)[1]}
        if sent_until is None or RESTORED not in stored:
            changes = [*self._lost_states(stored, sent_until), *self._lost_archives()]
            results = commit_all(self._store, changes)
            if any(
                result is None and change.expected for change, result in zip(changes, results, strict=True)
            ):
                raise StorageError("the schedule store changed while it was being restored")
            self._store.commit([Change(RESTORED, 0, states.encode({"format": states.FORMAT}))])
            logger.warning("The schedule store lost data. Put back %d records from memory.", len(changes))
        self._reload(view)

    def _lost_states(self, stored: dict[str, Record], sent_until: float | None) -> Iterable[Change]:
        for key, state in self.states.items():
            record = stored.get(key)
            if record is None or record.value is None:
                if sent_until is not None and state.cursor is not None:
                    state = states.evolve(state, cursor=max(state.cursor, sent_until), active=None, held=None)
                yield Change(key, 0, states.encode(state))
            elif sent_until is None and _is_behind(record.value, state):
                yield Change(key, record.revision, states.encode(state))

    def _lost_archives(self) -> Iterable[Change]:
        for task in self.archived_tasks:
            yield Change(
                states.task_key(task), 0, msgspec.json.encode(states.ArchivedTask(states.FORMAT, task))
            )


def _is_behind(value: bytes, remembered: State) -> bool:
    try:
        cursor = states.decode(value).cursor
    except states.Unreadable:
        return False
    return remembered.cursor is not None and (cursor is None or cursor < remembered.cursor)
