"""A thread for each running task. Under gevent and eventlet, the threads are greenlets."""

from __future__ import annotations

import inspect
import threading
from time import monotonic
from typing import Any

from potatoq._state import join_will_block
from potatoq.worker import interrupts
from potatoq.worker.engine import Engine
from potatoq.worker.jobs import Interrupt


class ThreadPool:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._work = threading.Condition(threading.Lock())
        self._threads = self._idle = 0
        self._closed = False
        tasks = engine.site.app.tasks.values()
        if engine.site.options.pool != "threads" and any(
            inspect.iscoroutinefunction(run) for task in tasks for run in (task.run, inspect.unwrap(task.run))
        ):
            _give_each_greenlet_its_loop()

    def kick(self) -> None:
        engine = self._engine
        with self._work:
            wanted = min(len(engine.feed.waiting), engine.slots - len(engine.feed.running))
            woken = min(wanted, self._idle)
            self._idle -= woken
            self._work.notify(woken)
            new = min(wanted - woken, engine.slots - self._threads)
            self._threads += new
        for _ in range(new):
            threading.Thread(target=self._serve, name="potatoq-task", daemon=True).start()

    def _serve(self) -> None:
        engine, pool = self._engine, self._engine.site.options.pool
        interrupt = interrupts.for_this_thread() if pool == "threads" else interrupts.for_this_greenlet(pool)
        join_will_block.set(pool == "threads" and not engine.site.options.allow_join)
        engine.site.app.set_current()
        while True:
            self._drain(interrupt)
            with self._work:
                if self._closed:
                    return
                if not engine.feed.waiting:
                    self._idle += 1
                    self._work.wait()

    def _drain(self, interrupt: Interrupt) -> None:
        engine, feed = self._engine, self._engine.feed
        while job := feed.start_next():
            if not feed.waiting and len(feed.running) < engine.slots:
                engine.bell.ring()
            job.interrupt = interrupt
            try:
                engine.runner.execute(job)
            except BaseException as error:  # an interrupt that came just as the task ended
                engine.runner.cut_short(job, error)
            engine.processed += 1
            engine.pace.ran(1, monotonic() - job.started_at)
        engine.bell.ring()

    def close(self) -> None:
        with self._work:
            self._closed = True
            self._work.notify_all()


def _give_each_greenlet_its_loop() -> None:
    """asyncio keeps one running loop for each real thread, which all greenlets share."""
    import asyncio

    import greenlet

    def swap(event: str, greenlets: Any) -> None:
        origin, target = greenlets
        origin.running_loop = asyncio._get_running_loop()
        asyncio._set_running_loop(getattr(target, "running_loop", None))
        if earlier:
            earlier(event, greenlets)

    earlier = greenlet.settrace(swap)
