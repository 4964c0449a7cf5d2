"""A call that has been read and matched with its task. The running task carries it, as `current_job`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import msgspec

from potatoq.core.errors import Retry
from potatoq.core.run.app import CeleryRequest, Runner
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.ports import Task
from potatoq.core.run.request import Context
from potatoq.core.wire.envelope import Message, unpack
from potatoq.core.wire.serializers import Decoder

P = ParamSpec("P")
T = TypeVar("T")

# Raises an error in a task, and returns whether it could. The function says whether that task still runs.
Interrupt = Callable[[type[BaseException], Callable[[], bool]], bool]


class Job(msgspec.Struct, eq=False):
    worker: WorkerContext
    number: int  # 0 for a call that did not run here, and whose loss is being recorded
    message: Message
    request: Context
    runner: Runner
    await_results: Callable[[], None]
    soft_limit: float = 0.0
    hard_limit: float = 0.0
    started_at: float = 0.0
    interrupt: Interrupt | None = None
    signum: int | None = None  # with which it was terminated
    custom: CeleryRequest | None = None  # the Request given to the project's hooks
    write_state: Callable[[Callable[[], object]], object] | None = None
    last_steps: list[Callable[[], None]] | None = None  # blocking work, for a thread once its coroutine ends
    # Set once its retry or replacement is on its way. A soft limit raised after that could send a second one.
    is_handed_on: bool = False
    cancellations_seen: int = 0

    @property
    def is_cancelled(self) -> bool:
        """Once it says so, the call ends as revoked, whatever it returns. A batch is if all its calls are."""
        request, cancellations = self.request, self.worker.cancellations
        if (count := cancellations.count) != self.cancellations_seen:
            calls = request.batch or [request]
            for call in calls:
                call.found_cancelled = call.found_cancelled or cancellations.cover(call)
            request.found_cancelled = all(call.found_cancelled for call in calls)
            self.cancellations_seen = count
        return request.found_cancelled

    def is_step_cancelled(self, signature: object) -> bool:
        return self.worker.cancellations.cover(Context(chain=[signature]))

    @property
    def should_stop(self) -> bool:
        return self.is_cancelled or bool(self.worker.board.is_stopping)

    @property
    def is_surely_owned(self) -> bool:
        board = self.worker.board
        return self.worker.clock() < board.safe_until and self.number >= board.disowned_below

    def is_call(self, task: str, task_id: str) -> bool:
        return (self.request.task, self.request.id) == (task, task_id)

    def confirm_owner(self) -> None:
        """Raises Disowned if the worker was taken for dead, and this call was taken from it."""
        self.worker.confirm_owner(self.number)

    def persist(self, write: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `write` until storage lets it succeed, but only while the call is this worker's."""

        def attempt() -> T:
            self.confirm_owner()
            return write(*args, **kwargs)

        return self.worker.persist(attempt)

    def hand_on(self, send: Callable[[], object], retry: Retry | None = None) -> None:
        """Have `send` queue what takes this call's place: its next try, or its replacement."""
        self.is_handed_on = True

        def step() -> None:
            self.confirm_owner()
            if retry:  # first, since once the next try is sent this could overwrite how it ends
                self.runner.tracer.record_retry(self.request, retry)
            send()

        step() if self.last_steps is None else self.last_steps.append(step)

    def celery_request(self) -> CeleryRequest:
        if self.custom is None:
            self.custom = self.runner.make_request(self.message, self.request)
        if self.started_at:
            self.custom.time_start = wall_time(self.worker, self.started_at)
        return self.custom


class JobReader:
    def __init__(self, context: WorkerContext, await_results: Callable[[], None] = lambda: None) -> None:
        self._context, self._hostname = context, context.hostname
        self._await_results = await_results
        self._decoder = Decoder(context.app.settings.accept_content)
        self._runners: dict[str, Runner] = {}

    def decode(self, message: Message) -> Context:
        """Raises whatever the message's decoder raises."""
        return Context.from_message(message, self._decoder, self._hostname)

    def peek(self, payload: bytes) -> Job | None:
        """A job to show and not to run, or None if the message is about to become a dead letter."""
        try:
            return self.job(0, message := unpack(payload), self.decode(message))
        except Exception:
            return None

    def job(self, number: int, message: Message, request: Context) -> Job:
        """Raises NotRegistered."""
        runner = self._runners.get(request.task) or self._runner(request.task)
        return Job(self._context, number, message, request, runner, self._await_results)

    def set_time_limits(self, name: str, limits: tuple[float | None, float | None]) -> None:
        task = self._context.app.tasks[name]
        task.time_limit, task.soft_time_limit = limits
        if runner := self._runners.get(name):
            runner.soft_limit, runner.hard_limit = self._limits(task)

    def _runner(self, name: str) -> Runner:
        runner = self._context.app.runner(name)
        runner.soft_limit, runner.hard_limit = self._limits(runner.task)
        self._runners[name] = runner
        return runner

    def _limits(self, task: Task) -> tuple[float, float]:
        options = self._context.options
        return (
            _own(task.soft_time_limit, options.soft_time_limit),
            _own(task.time_limit, options.time_limit),
        )


def _own(of_task: float | None, of_worker: float | None) -> float:
    """As in Celery, the worker's flag is for tasks that have no limit from their options or the settings."""
    return float((of_worker if of_task is None else of_task) or 0)


def wall_time(context: WorkerContext, instant: float) -> float:
    return time.time() - (context.clock() - instant)


def as_given(limit: float) -> float:
    """A whole number of seconds is shown, and passed to hooks, as an int."""
    return int(limit) if limit == int(limit) else limit
