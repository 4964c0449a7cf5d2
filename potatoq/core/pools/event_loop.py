"""`async def` tasks together on one event loop, and other tasks on threads beside it."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from potatoq.core.current import current_job, join_will_block
from potatoq.core.pools.base import LocalPool
from potatoq.core.run import failures, interrupts
from potatoq.core.run.calls import Assignment, Report
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.dispatcher import Dispatcher
from potatoq.core.run.jobs import Job
from potatoq.core.support import coroutines

logger = logging.getLogger("celery.pool")

T = TypeVar("T")

_MOST_STATES_WAITING = 1000


class _StateWriter:
    """Makes one job's writes of its state off the loop, in order."""

    def __init__(self, threads: ThreadPoolExecutor) -> None:
        self._threads = threads
        self._lock = threading.Lock()
        self._writes: deque[Callable[[], object]] = deque()
        self.drained: Future[None] | None = None

    def add(self, write: Callable[[], object]) -> None:
        if len(self._writes) >= _MOST_STATES_WAITING:
            self.flush()
        with self._lock:
            self._writes.append(functools.partial(contextvars.copy_context().run, write))
            if len(self._writes) == 1:
                self.drained = self._threads.submit(self._drain)

    def flush(self) -> None:
        if self.drained and not threading.current_thread().name.startswith("potatoq-state"):
            wait([self.drained])

    def _drain(self) -> None:
        while True:
            try:
                failures.call_hook(self._writes[0])
            except SystemExit:  # the call was taken from this worker, which its task will hear as it ends
                self._writes[0] = lambda: None
            with self._lock:
                self._writes.popleft()
                if not self._writes:
                    return


class AsyncioPool(LocalPool):
    def __init__(self, context: WorkerContext, dispatcher: Dispatcher) -> None:
        super().__init__(context, dispatcher)
        set_current, most = context.app.set_current, context.options.most_slots
        self._lifespans = context.app.lifespans
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(initializer=set_current))
        # Apart from the loop's own threads, which tasks may use up, and from each other, since some wait.
        self._steps = ThreadPoolExecutor(32, "potatoq-step", set_current)
        self._states = ThreadPoolExecutor(32, "potatoq-state", set_current)
        self._sync_tasks = ThreadPoolExecutor(most, "potatoq-task", set_current)
        self._variables = contextvars.copy_context()
        self._variables.run(join_will_block.set, True)
        self._variables.run(coroutines.shared_loop.set, self._finish_on_loop)
        self._running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references
        self._thread = threading.Thread(target=self._serve, name="potatoq-loop", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._context.app.set_current()
        while not self._closed.is_set():
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:  # whoever awaits that coroutine gets it too
                logger.warning("A coroutine raised %r. The event loop goes on.", error)

    def submit(self, assignments: list[Assignment]) -> None:
        self._queue += assignments
        on_loop = threading.current_thread() is self._thread
        (self._loop.call_soon if on_loop else self._loop.call_soon_threadsafe)(
            self._open_slots, len(assignments)
        )

    def _open_slots(self, count: int) -> None:
        for _ in range(count):
            self._spawn(self._run_next(), self._variables.copy())

    def _spawn(self, coroutine: Coroutine[object, None, None], variables: contextvars.Context) -> None:
        self._running.add(task := self._loop.create_task(coroutine, context=variables))
        task.add_done_callback(self._running.discard)

    async def _run_next(self) -> None:
        if not (assignment := self._take()):
            return None
        job = self._executor.read(assignment)
        if isinstance(job, Report):
            return self._finish(assignment.number, job)
        self._begin(job, None)
        # A wrapper, of the task or of its tracer, is plain code around the whole run, and so needs a thread.
        if inspect.iscoroutinefunction(job.runner.task.run) and job.runner.run == job.runner.tracer.run:
            report = await self._execute(job, assignment)
        else:
            run = functools.partial(contextvars.copy_context().run, self._execute_on_thread, job, assignment)
            report = await self._loop.run_in_executor(self._sync_tasks, run)
        return self._finish(assignment.number, report)

    def _execute_on_thread(self, job: Job, assignment: Assignment) -> Report:
        job.interrupt = interrupts.for_this_thread()
        return self._executor.execute(job, assignment)

    async def _execute(self, job: Job, assignment: Assignment) -> Report:
        """The steps of `Executor.execute`, each on a thread if it may wait for a server."""
        executor, step = self._executor, self._step
        current_job.set(job)
        try:
            if report := await step(
                executor.begins_quickly(job, assignment), executor.before, job, assignment
            ):
                return report
            outcome = await job.runner.tracer.run_async(
                job.request, functools.partial(self._await, job), step
            )
            return await step(executor.ends_quickly(job, outcome), executor.after, job, assignment, outcome)
        except GeneratorExit:  # the loop has closed with the task cut off
            raise
        except BaseException as error:
            return await step(False, executor.cut_short, job, assignment, error)

    async def _await(self, job: Job, begin: Callable[[], object]) -> object:
        """Run the task's own code, which may be interrupted, and whose writes and retries do not wait."""
        writer, earlier = _StateWriter(self._states), (job.write_state, job.await_results, job.interrupt)

        def interrupt(error: type[BaseException], is_running: Callable[[], bool]) -> bool:
            self._loop.call_soon_threadsafe(lambda: is_running() and running.throw(error()))
            return running.is_running

        def await_results() -> None:
            writer.flush()
            earlier[1]()

        last_steps: list[Callable[[], None]] = []
        job.write_state, job.await_results, job.last_steps = writer.add, await_results, last_steps
        try:
            if not inspect.iscoroutine(value := begin()):
                return value
            running, job.interrupt = coroutines.Interruptible(self._in_lifespans(value)), interrupt
            return await running
        finally:
            job.write_state, job.await_results, job.interrupt = earlier
            job.last_steps = None
            if not self._closed.is_set():
                if writer.drained:
                    await asyncio.wrap_future(writer.drained)
                for step in last_steps:
                    await self._step(False, step)

    def _in_lifespans(self, coroutine: Coroutine[object, None, T]) -> Coroutine[object, None, T]:
        return self._lifespans.around(coroutine) if self._lifespans.declared else coroutine

    def _finish_on_loop(self, coroutine: Coroutine[object, None, object]) -> object:
        """Run a thread's coroutine on the shared loop, and end as if that thread had awaited it."""
        job, ended = current_job.get(), Future[tuple[object, BaseException | None]]()

        async def run() -> None:
            try:
                value = await (self._await(own, lambda: coroutine) if own else self._in_lifespans(coroutine))
                ended.set_result((value, None))
            except BaseException as error:
                ended.set_result((None, error))

        own = (
            job
            if isinstance(job, Job) and threading.current_thread().name.startswith("potatoq-task")
            else None
        )
        variables = contextvars.copy_context()
        self._loop.call_soon_threadsafe(self._spawn, run(), variables)
        value, error = ended.result()
        for variable, its_value in variables.items():
            variable.set(its_value)
        if error is not None:
            raise error
        return value

    async def _step(self, is_quick: bool, function: Callable[..., T], *args: object) -> T:
        if is_quick:
            return function(*args)
        return await self._loop.run_in_executor(self._steps, contextvars.copy_context().run, function, *args)

    def close(self) -> None:
        self._lifespans.close_on(self._loop)
        super().close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(1)
        if not self._thread.is_alive():  # or else a task blocks it
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
            self._loop.close()
            for threads in self._sync_tasks, self._steps, self._states:
                threads.shutdown(wait=False)
