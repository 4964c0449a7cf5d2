"""Readings that all viewers share, so that a long queue slows no page, and many viewers slow no broker."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from potatoq.monitor.activity import HISTORY_POINTS, STEP, Point
from potatoq.monitor.workers import WorkerStatus, combined
from potatoq.scheduler.api import Schedules
from potatoq.scheduler.status import Listing

if TYPE_CHECKING:
    from potatoq.app.base import Celery

T = TypeVar("T")

FRESH_FOR = 1.0
REST_PER_SECOND_OF_WORK = 25
PATIENCE = 0.1
TOO_OLD = 60.0


class Snapshot(Generic[T]):
    """Read again in a thread when asked for. A page waits a moment for that, then makes do with the last."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._outcome: T | Exception
        self._usable_until = self._fresh_until = -1.0
        self._changes = 0

    def refresh(self) -> threading.Thread | None:
        """Returns the thread if this call started one, or if there is nothing to show until it ends."""
        with self._lock:
            now = time.monotonic()
            if self._reader is not None and self._reader.is_alive():
                return self._reader if now > self._usable_until else None
            if now <= self._fresh_until:
                return None
            self._reader = threading.Thread(target=self._take, name="potatoq-dashboard", daemon=True)
            self._reader.start()
            return self._reader

    def get(self) -> T:
        if reader := self.refresh():
            reader.join(PATIENCE if time.monotonic() <= self._usable_until else None)
        if isinstance(outcome := self._outcome, Exception):
            raise outcome.with_traceback(None)
        return outcome

    def expire(self) -> None:
        with self._lock:
            self._changes += 1
            self._fresh_until = -1.0

    def _take(self) -> None:
        start, changes = time.monotonic(), self._changes
        try:
            self._outcome = self._read()
            rest = min((time.monotonic() - start) * REST_PER_SECOND_OF_WORK, TOO_OLD / 2)
        except Exception as error:
            self._outcome, rest = error, 0.0
        with self._lock:
            self._usable_until = time.monotonic() + TOO_OLD
            if changes == self._changes:
                self._fresh_until = time.monotonic() + max(FRESH_FOR, rest)


class Snapshots:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._histories: dict[str, list[Point]] = {}
        self.workers = Snapshot(self._read_workers)
        self.queues = Snapshot(app.monitor.queues)
        self.dead = Snapshot(app.monitor.dead.count)
        # Not `app.schedules`, whose lock would make an entry's page wait for a long listing.
        self._own_schedules = Schedules(app)
        self.schedules = Snapshot(self._read_schedules)
        self._all = self.workers, self.dead, self.queues, self.schedules

    def refresh(self) -> None:
        for snapshot in self._all:
            snapshot.refresh()

    def expire(self) -> None:
        for snapshot in self._all:
            snapshot.expire()

    def history(self) -> list[Point]:
        """That of the live workers, and of those that were seen before they stopped."""
        self.workers.get()
        return combined(self._histories.values())

    def _read_schedules(self) -> Listing:
        listing = self._own_schedules.listing()
        if listing.unreachable is None:
            self._app.schedules.last_runs()  # so that it has caught up when an entry's page is asked for
        return listing

    def _read_workers(self) -> list[WorkerStatus]:
        workers = self._app.monitor.workers()
        start = time.time() - STEP * HISTORY_POINTS
        histories = self._histories | {each.id: each.activity.history for each in workers}
        self._histories = {
            key: points for key, points in histories.items() if points and points[-1].at > start
        }
        return workers
