"""Starts calls on a pool's slots, and takes their reports. Each start is in the journal before it happens."""

from __future__ import annotations

import functools
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Protocol

from potatoq.core.errors import StorageError
from potatoq.core.run.accounts import Accounts
from potatoq.core.run.admission import Admission
from potatoq.core.run.calls import Again, Assignment, Call, Dead, Lost, Report, TimeLimits, Unrecorded
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.lost import LostMessage, LostTasks
from potatoq.core.run.outage import GaveUp
from potatoq.core.run.prefetch import Prefetch
from potatoq.core.run.rate_limits import RateLimits
from potatoq.core.run.recorder import Recorder
from potatoq.core.run.results import ResultWriter
from potatoq.core.run.revocations import Revocations
from potatoq.core.run.threads import Background
from potatoq.core.run.workload import Workload
from potatoq.core.support.wakeup import Wakeup

logger = logging.getLogger("celery.worker")

_SLOT_OVERHEAD = 1e-5  # what a slot spends on a task besides running it


class Pool(Protocol):
    """The slots that run calls. The dispatcher holds its lock, so no method may wait or call it back."""

    @property
    def slots(self) -> int:
        """How many calls it can run at once, just now."""

    @property
    def has_queue(self) -> bool:
        """Whether it runs faster if it is given calls before a slot is free."""

    @property
    def at_once(self) -> float:
        """How many more calls it could begin this instant. It asks `Dispatcher.begin` before any other."""

    def submit(self, assignments: list[Assignment]) -> None:
        """Run them in order, and give each one's report to `Dispatcher.finish`."""

    def withdraw(self) -> list[int]:
        """Take back those that no slot has begun, and return their numbers in order."""

    def release(self, numbers: Iterable[int]) -> None:
        """The results that these calls reported are stored."""


class Dispatcher:
    """Safe to call from any thread. `lock` guards the attributes that the fetcher shares."""

    pool: Pool

    def __init__(self, context: WorkerContext) -> None:
        self._context, self._clock, self._board = context, context.clock, context.board
        self._options = context.options
        self.lock = threading.Lock()
        self.wakeup = Wakeup()  # set when the fetcher has something to do
        self.accounts = Accounts(context)
        self.revocations = Revocations(context.app.broker, context.cancellations)
        self.prefetch = Prefetch()
        self.rate_limits = RateLimits(context, lambda: self.prefetch.latency, self.wakeup.set)
        self.admission = Admission(context, self.revocations, self.rate_limits, self.accounts)
        self.lost_tasks = LostTasks(context, self.revocations)
        self.results = ResultWriter(context, self._stored, lambda: bool(self.workload.waiting))
        self.time_limits: dict[str, TimeLimits] = {}
        self.workload = Workload()
        self.recorder: Recorder | None = None
        self.start_until = 0.0  # after this, the fetcher must ask the broker what is revoked
        self.slotless_since = math.inf  # when the pool was left with no slot, while it has none
        self._background = Background(context, "outcomes")
        self._given: dict[int, Call] = {}  # to the pool, by number
        self._disowned = 0  # of those, the ones that were taken from this worker
        self._numbers = itertools.count(1)
        self._revocations_seen = 0

    @property
    def is_idle(self) -> bool:
        """Whether no task runs, and no outcome is still being recorded."""
        return not self._given and self._background.is_idle and self.results.is_idle

    def held(self) -> tuple[list[Call], list[Call]]:
        """The calls that are running, and those that wait. It takes no lock, which an outage may hold up."""
        ahead = self.workload.ahead.copy()
        running = [call for call in list(self._given.values()) if ahead.get(call.delivery.seq) is not call]
        return running, [*ahead.values(), *self.workload.ready.copy()]

    def room(self, at_least: float = 0.5) -> int:
        """How many more messages to take, or 0 while less than that share of the prefetch is used up."""
        workload, slots, extra = self.workload, self.pool.slots - self._disowned, self.prefetch.count
        room = slots + extra - len(workload.running) - len(workload.ahead) - len(workload.ready)
        return 0 if room < extra * at_least or slots <= 0 or self._board.is_stopping else room

    def start(self, before: Callable[[list[Call]], None] | None = None) -> None:
        """Record what has finished, and start what can start. With the lock held.

        `before` sees the calls once their starts are in the journal, and before the pool has them.
        """
        workload, recorder, now = self.workload, self.recorder, self._clock()
        if recorder is None:
            return
        if self.revocations.version != self._revocations_seen:
            self._revocations_seen = self.revocations.version
            self.withdraw()
        calls: list[Call] = []
        if workload.ready or workload.ahead:
            if now < self.start_until and recorder.is_open and not self._board.is_stopping:
                slots = self.pool.slots - self._disowned
                ahead = self.prefetch.count if self.pool.has_queue and not self._options.task_events else 0
                at_once = math.inf if before else self.pool.at_once
                calls = workload.start(slots, ahead, now, self.admission.check, at_once)
            else:
                self.wakeup.set()
        try:
            recorder.record(workload)
            if before and calls:
                before(calls)
        except StorageError:
            workload.unstart(calls)
            recorder.record_locally(workload)
            self.wakeup.set()
            return
        if calls:
            self._submit(calls)

    def begin(self, number: int) -> bool:
        """Record a start that was put off. If that fails, the call is withdrawn. With the lock held."""
        workload, recorder = self.workload, self.recorder
        if recorder is None:  # the worker has stopped
            return False
        if not workload.begin(self._given[number]):
            return True
        if recorder.is_open:
            with suppress(StorageError):
                recorder.record(workload)
                return True
        self.withdraw()
        recorder.record_locally(workload)
        self.wakeup.set()
        return False

    def _submit(self, calls: list[Call]) -> None:
        events, assignments = self._options.task_events, []
        for call in calls:
            call.number = number = next(self._numbers)
            self._given[number] = call
            limits = self.time_limits.get(call.name)
            assignments.append(Assignment(number, call.delivery.payload, call.discard, events, limits))
            if call.has_turn:
                self._use_turn(call, has_started=not call.discard)
        if events:  # before the pool has them, so that no event of their end can come first
            for call in calls:
                self.accounts.started(call)
        self.pool.submit(assignments)

    def _use_turn(self, call: Call, has_started: bool) -> None:
        call.has_turn = False
        self.rate_limits.used(call.name, has_started)
        self.wakeup.set()

    def withdraw(self) -> None:
        """Take back from the pool what no slot has begun. With the lock held."""
        self.workload.unstart([self._given.pop(number) for number in self.pool.withdraw()])

    def give_back(self, from_seq: int = 0) -> None:
        """Let other workers have what has not started. With the lock held."""
        self.withdraw()
        for call in self.workload.give_back(from_seq):
            if call.has_turn:
                self._use_turn(call, has_started=False)
        self.prefetch.gave_back()
        self.start()

    def disown(self) -> None:
        """The worker was taken for dead, so all that it holds is recovery's. With the lock held."""
        self.give_back()
        self._board.disowned_below = next(self._numbers)
        self._disowned = len(self._given)
        self.workload, self.recorder = Workload(), None

    def resized(self) -> None:
        """Take note that the pool has more or fewer slots."""
        with self.lock:
            self.slotless_since = math.inf if self.pool.slots else min(self.slotless_since, self._clock())
            if len(self.workload.running) > self.pool.slots:
                self.withdraw()
            self.start()
        self.wakeup.set()

    def revoke(self, keys: Sequence[str]) -> None:
        self.revocations.add(keys)
        with self.lock:
            self.start()

    def finish(self, reports: Sequence[tuple[int, Report]]) -> None:
        """Take the reports of calls, by their numbers."""
        with self.lock:
            now, seconds, disowned_below = self._clock(), 0.0, self._board.disowned_below
            for number, report in reports:
                call = self._given[number]
                call.runtime = report.runtime
                seconds += now - call.started_at if call.started_at else report.runtime + _SLOT_OVERHEAD
                if number < disowned_below:
                    self._drop(call)
                elif report.result or report.fate or call.periodic:
                    self._conclude(call, report)
                else:
                    del self._given[number]
                    self.workload.finish(call)
                    self.accounts.ended(call, report)
            self.prefetch.finished += len(reports)
            self.prefetch.seconds += seconds
            self.start()
            is_needed = self.room() or not (self.workload.ready or self.workload.ahead)
        if is_needed:
            self.wakeup.set()

    def _drop(self, call: Call) -> None:
        logger.warning("Dropped the outcome of %r[%r]: this worker was taken for dead.", call.name, call.id)
        del self._given[call.number]
        self._disowned -= 1
        self.pool.release([call.number])

    def _conclude(self, call: Call, report: Report) -> None:
        """End a call. If it needs a server, the call keeps its slot and is reported again."""
        workload, fate, result = self.workload, report.fate, report.result
        if isinstance(fate, Lost):
            return self._background.submit(functools.partial(self._examine, call, fate))
        if result and (call.periodic or not workload.has_room_for(result)):
            return self.results.add(call, report)
        if call.periodic:
            return self._background.submit(functools.partial(self._tell_scheduler, call, report))
        del self._given[call.number]
        if result:
            workload.finish(call, result)
            return self.results.add(call, report)
        if isinstance(fate, Again | Dead):
            workload.end(call, fate)
        else:
            workload.vacate(call)
        return self.accounts.ended(call, report)

    def _examine(self, call: Call, lost: Lost) -> None:
        report = Report(fate=Unrecorded())
        confirm = functools.partial(self._context.confirm_owner, call.number)
        try:
            message = LostMessage(call.delivery)
            report = self._context.persist(self.lost_tasks.examine, message, lost.death, confirm)
        finally:
            self.finish([(call.number, report)])

    def _tell_scheduler(self, call: Call, report: Report) -> None:
        try:
            self.accounts.tell_scheduler(call, report)
        except GaveUp:
            report.fate = report.fate or Unrecorded()
        finally:
            call.periodic = None
            self.finish([(call.number, report)])

    def _stored(self, batch: list[tuple[Call, Report]]) -> None:
        """Take back a batch from the result writer. A report has a fate if its result could not be stored."""
        again = []
        with self.lock:
            self.pool.release(call.number for call, _ in batch)
            for call, report in batch:
                report.result = None
                if call.number in self._given:
                    again.append((call.number, report))
                elif call.number >= self._board.disowned_below and not isinstance(report.fate, Unrecorded):
                    self.workload.stored(call, report.fate if isinstance(report.fate, Dead) else None)
                    self.accounts.ended(call, report)
            is_needed = not self.workload.waiting
        if again:
            self.finish(again)
        if is_needed:
            self.wakeup.set()

    def close(self) -> None:
        self._background.close()
        self.results.close()
        self.rate_limits.close()
        self.wakeup.close()
