"""`async def` tasks together on one event loop, and other tasks on threads beside it."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, perf_counter
from typing import Any

from potatoq._state import current_call, join_will_block
from potatoq.app.trace import Outcome
from potatoq.worker import interrupts
from potatoq.worker.engine import Engine
from potatoq.worker.jobs import Job, is_periodic
from potatoq.worker.outage import GaveUp


class AsyncioPool:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(initializer=engine.site.app.set_current))
        self._sync_tasks = ThreadPoolExecutor(engine.slots, "potatoq-task", engine.site.app.set_current)
        self._running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references
        self._thread = threading.Thread(target=self._serve, name="potatoq-loop", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._engine.site.app.set_current()
        join_will_block.set(True)
        self._loop.run_forever()

    def kick(self) -> None:
        self._loop.call_soon_threadsafe(self._start_waiting)

    def _start_waiting(self) -> None:
        engine, feed = self._engine, self._engine.feed
        while len(feed.running) < engine.slots and (job := feed.start_next()):
            self._running.add(task := self._loop.create_task(self._see_through(job)))
            task.add_done_callback(self._running.discard)
        if not feed.waiting:
            engine.bell.ring()

    async def _see_through(self, job: Job) -> None:
        engine = self._engine
        try:
            if inspect.iscoroutinefunction(inspect.unwrap(job.plan.task.run)):
                await self._run_async(job)
            else:
                await self._loop.run_in_executor(self._sync_tasks, self._run_sync, job)
        except GaveUp:
            engine.abandon()
        engine.processed += 1
        engine.pace.ran(1, monotonic() - job.started_at)
        self._start_waiting()

    def _run_sync(self, job: Job) -> None:
        job.interrupt = interrupts.for_this_thread()
        join_will_block.set(True)
        self._engine.runner.execute(job)

    async def _run_async(self, job: Job) -> None:
        runner, request = self._engine.runner, job.request
        job.plan.started += 1
        # Whatever may wait for a server is kept off the loop.
        quick = not (job.expired or is_periodic(request))
        current_call.set((job.plan.task, request, None))
        try:
            if job.watched and not await _call(quick, runner.before, job):
                return
            outcome = await self._trace(job)
            await _call(quick and outcome.einfo is None, runner.after, job, outcome)
        except BaseException as error:
            await _call(False, runner.cut_short, job, error)

    async def _trace(self, job: Job) -> Outcome:
        tracer, request, started = job.plan.tracer, job.request, perf_counter()
        try:
            value = tracer.begin(request)
            if inspect.iscoroutine(value):
                value = await _Interruptible(value, job)
        except BaseException as error:
            return await _call(False, tracer.raised, request, error, perf_counter() - started)  # type: ignore[no-any-return]
        runtime = perf_counter() - started
        return await _call(tracer.returns_quickly(request, runtime), tracer.returned, request, value, runtime)  # type: ignore[no-any-return]

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._sync_tasks.shutdown(wait=False)
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()


async def _call(quick: bool, function: Callable[..., Any], *args: Any) -> Any:
    return function(*args) if quick else await asyncio.to_thread(function, *args)


class _Interruptible:
    """Awaits a task's coroutine, and lets another thread raise an exception at the point where it waits."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], job: Job) -> None:
        self._coroutine = coroutine
        self._task: Any = asyncio.current_task()
        self._error: type[BaseException] | None = None
        job.interrupt = self._interrupt

    def _interrupt(self, error: type[BaseException]) -> bool:
        if task := self._task:
            task.get_loop().call_soon_threadsafe(self._cancel, error)
        return task is not None

    def _cancel(self, error: type[BaseException]) -> None:
        if self._task:
            self._error = error
            self._task.cancel()

    def __await__(self) -> Generator[Any, Any, Any]:
        step: Callable[[Any], Any] = self._coroutine.send
        given: Any = None
        try:
            while True:
                awaited = step(given)
                try:
                    step, given = self._coroutine.send, (yield awaited)
                except BaseException as thrown:
                    step, given = self._coroutine.throw, thrown
                    if self._error and isinstance(thrown, asyncio.CancelledError):
                        self._task.uncancel()
                        given, self._error = self._error(), None
        except StopIteration as end:
            return end.value
        finally:
            self._task = None
