"""A worker's own fetcher, dispatcher and executor, driven one call at a time from the test's thread."""

from __future__ import annotations

import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import copy_context
from itertools import repeat
from pathlib import Path

import msgspec

from potatoq import states
from potatoq.app.base import Celery
from potatoq.core.current import join_will_block
from potatoq.core.errors import NotRegistered
from potatoq.core.history.writer import Bounds
from potatoq.core.run.app import Runner
from potatoq.core.run.calls import Assignment, Report
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.dispatcher import Dispatcher
from potatoq.core.run.executor import Executor, store_result
from potatoq.core.run.fetcher import Fetcher
from potatoq.core.run.jobs import Job
from potatoq.core.run.options import Options, Settings
from potatoq.core.run.request import Context
from potatoq.core.run.tracer import Outcome
from potatoq.core.storage.ports.queues import QueueSpec
from potatoq.core.wire.envelope import Message
from potatoq.testing.broker import KitBroker
from potatoq.testing.failures import Failures
from potatoq.worker._app import WorkerApp

OnRun = Callable[[Context, str, object], None]  # takes a request, its state, and its value or error


class Worker:
    """It is its dispatcher's pool too, and has a free slot only while `run_next` looks for a call."""

    has_queue, at_once = False, math.inf

    def __init__(
        self,
        app: Celery,
        broker: KitBroker,
        queues: Callable[[], list[str]],
        failures: Failures,
        on_run: OnRun,
    ) -> None:
        self._broker, self._queues, self._failures, self._on_run = broker, queues, failures, on_run
        self._folder = tempfile.TemporaryDirectory(prefix="potatoq-kit-")
        self._errands: deque[Callable[[], object]] = deque()
        self._context = WorkerContext(
            _App(app, queues),
            Options(hostname="kit@localhost", pool="threads", concurrency=1, disable_prefetch=True),
            Path(self._folder.name),
            clock=broker.now,
            wall_clock=broker.now,
            errands=self._errands,
        )
        self.slots = self._running = 0
        self._given: deque[Assignment] = deque()
        self._known: object = None  # the queues and the count of tasks, as the fetcher last heard
        self._dispatcher = Dispatcher(self._context)
        self._dispatcher.pool = self
        broker.revocations.on_added = self._dispatcher.revocations.refresh  # a running task may be asking
        if history := self._dispatcher.accounts.history:
            history.writer.is_awake = True  # so that it starts no thread
        self._fetcher = Fetcher(self._context, self._dispatcher, lambda holder_id, record: None)

    def submit(self, assignments: list[Assignment]) -> None:
        self._given += assignments

    def withdraw(self) -> list[int]:
        return [self._given.popleft().number for _ in range(len(self._given))]

    def release(self, numbers: Iterable[int]) -> None:
        pass

    def run_next(self) -> bool:
        """Run the call that a worker would start now. False if there is none."""
        self.slots = self._running + 1  # a running task may be waiting for this one
        try:
            self.catch_up()
        finally:
            self.slots = self._running
        if not self._given:
            return False
        assignment = self._given.popleft()
        self._running += 1
        try:
            report = copy_context().run(self._execute, assignment)
        finally:
            self._running -= 1
        self._dispatcher.finish([(assignment.number, report)])
        self.catch_up()
        return True

    def catch_up(self) -> None:
        """Do what a worker's threads would, until a call is ready or nothing is left to do."""
        if self._known != (known := (self._queues(), len(self._context.app.tasks))):
            self._known = known
            self._fetcher.changed()
        while True:
            while self._errands:
                self._errands.popleft()()
            _, pause = self._fetcher.step()
            if self._given or (pause > 0 and not self._errands):
                return self._dispatcher.accounts.flush()

    def write_history(self) -> None:
        if history := self._dispatcher.accounts.history:
            history.writer.write()

    def _execute(self, assignment: Assignment) -> Report:
        join_will_block.set(True)
        # A new one each time, since what it works out about a task would hide the test's later mocks.
        executor = _Executor(self._context, self._failures, self._on_run)
        if isinstance(job := executor.read(assignment), Report):
            return job
        report = executor.execute(job, assignment)
        store_result(job, report)
        return report

    def next_wake(self) -> float:
        """When a call that waits may become ready. Infinite if none waits for the clock."""
        times = [*self._broker.next_due(self._queues()), self._dispatcher.rate_limits.next_opening()]
        return min((each for each in times if each > self._broker.now()), default=math.inf)

    def close(self) -> None:
        self._fetcher.close()
        self._dispatcher.accounts.flush()
        self._dispatcher.close()
        self._folder.cleanup()


class _App(WorkerApp):
    def __init__(self, app: Celery, queues: Callable[[], list[str]]) -> None:
        super().__init__(app)
        self._queues = queues

    @property
    def settings(self) -> Settings:
        """No other worker will come that knows a task, and history must not expire by the real clock."""
        settings = super().settings
        history = settings.history and Bounds(None, None, settings.history.size)
        return msgspec.structs.replace(settings, unknown_wait=0.0, history=history)

    def queues(self) -> list[QueueSpec]:
        return [QueueSpec(name) for name in self._queues()]

    def runner(self, name: str) -> Runner:
        runner = super().runner(name)
        runner.tracer.keeps_frames = True
        return runner


class _Executor(Executor):
    def __init__(self, context: WorkerContext, failures: Failures, on_run: OnRun) -> None:
        super().__init__(context, await_results=lambda: None)
        self._failures, self._on_run = failures, on_run

    def before(self, job: Job, assignment: Assignment) -> Report | None:
        report = super().before(job, assignment)
        if report and report.state == states.REVOKED:
            self._on_run(job.request, report.state, None)
        return report

    def after(self, job: Job, assignment: Assignment, outcome: Outcome) -> Report:
        if calls := job.request.batch:
            is_list = outcome.state == states.SUCCESS and outcome.value is not None
            for call, value in zip(calls, outcome.value if is_list else repeat(outcome.value), strict=False):
                if call.batch_revoked:
                    self._on_run(call, states.REVOKED, None)
                    continue
                has_failed = is_list and isinstance(value, Exception)
                self._on_run(call, states.FAILURE if has_failed else outcome.state, value)
                if has_failed:
                    self._failures.failed(call, value)
        else:
            self._on_run(job.request, outcome.state, outcome.value)
        return super().after(job, assignment, outcome)

    def cut_short(self, job: Job, assignment: Assignment, error: BaseException) -> Report:
        if isinstance(error, KeyboardInterrupt):
            raise error
        self._on_run(job.request, states.FAILURE, error)
        if isinstance(error, Exception):  # an exit is reported as a lost worker
            self._failures.add(error, f"The outcome of {job.request.task!r} could not be recorded.")
        return super().cut_short(job, assignment, error)

    def _refuse(self, message: Message | None, request: Context, error: Exception) -> Report:
        self._on_run(request, states.FAILURE, error)
        self._failures.refused(request, error, isinstance(error, NotRegistered))
        return super()._refuse(message, request, error)
