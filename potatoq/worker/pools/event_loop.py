"""`async def` tasks together on one event loop, and other tasks on threads beside it."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, perf_counter
from typing import Any, TypeVar

from potatoq._state import current_call, join_will_block
from potatoq.app.trace import Outcome
from potatoq.utils.coroutines import Interruptible
from potatoq.worker import interrupts
from potatoq.worker.engine import UNWIND_SECONDS, Engine
from potatoq.worker.jobs import Job, is_periodic

logger = logging.getLogger("celery.pool")

T = TypeVar("T")


class AsyncioPool:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        set_current = engine.site.app.set_current
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(initializer=set_current))
        # Apart from the loop's own threads, which tasks may use up.
        self._clerks = ThreadPoolExecutor(None, "potatoq-clerk", set_current)
        self._sync_tasks = ThreadPoolExecutor(engine.site.options.most_slots, "potatoq-task", set_current)
        self._context = contextvars.copy_context()
        self._context.run(join_will_block.set, True)
        self._running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="potatoq-loop", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._engine.site.app.set_current()
        while not self._closed:
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt) as error:  # whoever awaits that coroutine gets it too
                logger.warning("A coroutine raised %r. The event loop goes on.", error)

    def kick(self) -> None:
        self._loop.call_soon_threadsafe(self._start_waiting)

    def _start_waiting(self) -> None:
        engine, feed = self._engine, self._engine.feed
        while len(feed.running) < engine.slots and (job := feed.start_next()):
            self._running.add(
                task := self._loop.create_task(self._see_through(job), context=self._context.copy())
            )
            task.add_done_callback(self._running.discard)
        if not feed.waiting:
            engine.bell.ring()

    async def _see_through(self, job: Job) -> None:
        engine, run = self._engine, job.plan.task.run
        if inspect.iscoroutinefunction(run) or inspect.iscoroutinefunction(inspect.unwrap(run)):
            await self._run_async(job)
        else:
            await self._loop.run_in_executor(self._sync_tasks, self._run_sync, job)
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
            if job.watched and not await self._call(quick, runner.before, job):
                return
            outcome = await self._trace(job)
            await self._call(quick and outcome.einfo is None, runner.after, job, outcome)
        except GeneratorExit:
            raise
        except BaseException as error:
            await self._call(False, runner.cut_short, job, error)

    async def _trace(self, job: Job) -> Outcome:
        tracer, request, started = job.plan.tracer, job.request, perf_counter()
        try:
            if inspect.iscoroutinefunction(job.plan.task.run):
                value = tracer.begin(request)
            else:
                value = await self._begin_on_thread(job)
            if inspect.iscoroutine(value):
                value = await self._interruptible(value, job)
        except GeneratorExit:  # the loop has closed with the task cut off
            raise
        except BaseException as error:
            return await self._call(False, tracer.raised, request, error, perf_counter() - started)
        runtime = perf_counter() - started
        return await self._call(
            tracer.returns_quickly(request, runtime), tracer.returned, request, value, runtime
        )

    async def _begin_on_thread(self, job: Job) -> Any:
        """A plain wrapper may hand back the coroutine, or run it on a loop of its own."""

        def begin() -> Any:
            job.interrupt = interrupts.for_this_thread()
            return job.plan.tracer.begin(job.request)

        context = contextvars.copy_context()
        try:
            return await self._loop.run_in_executor(self._sync_tasks, context.run, begin)
        finally:
            for variable, value in context.items():
                variable.set(value)

    def _interruptible(self, coroutine: Coroutine[Any, Any, Any], job: Job) -> Interruptible:
        running = Interruptible(coroutine)

        def interrupt(error: type[BaseException], is_running: Callable[[], bool]) -> bool:
            self._loop.call_soon_threadsafe(running.throw, error())
            return running.is_running

        job.interrupt = interrupt
        return running

    async def _call(self, quick: bool, function: Callable[..., T], *args: Any) -> T:
        if quick:
            return function(*args)
        return await self._loop.run_in_executor(self._clerks, contextvars.copy_context().run, function, *args)

    def close(self) -> None:
        def stop() -> None:
            self._closed = True
            self._loop.stop()

        self._loop.call_soon_threadsafe(stop)
        self._thread.join(UNWIND_SECONDS)
        if not self._thread.is_alive():  # or else a task blocks it
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
            self._loop.close()
            self._sync_tasks.shutdown(wait=False)
            self._clerks.shutdown(wait=False)
