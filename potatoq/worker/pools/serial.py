"""One task at a time, on the engine's own thread: a prefork child, or the solo pool."""

from __future__ import annotations

import threading
from time import monotonic

from potatoq._state import join_will_block
from potatoq.worker import interrupts
from potatoq.worker.engine import Engine


class SerialPool:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._interrupt = None
        if not engine.supervised:
            on_main = threading.current_thread() is threading.main_thread()
            self._interrupt = interrupts.for_main_thread() if on_main else interrupts.for_this_thread()
        self._token = join_will_block.set(True)

    def kick(self) -> None:
        engine, interrupt = self._engine, self._interrupt
        start_next, runner, set_running = engine.feed.start_next, engine.runner, engine.slot.set_running
        began, count = monotonic(), 0
        while not runner.has_exited and (job := start_next()):
            job.interrupt = interrupt
            set_running(
                job.started_at, job.soft_limit, job.hard_limit, job.request.id.encode(errors="replace")
            )
            runner.execute(job)
            if job.hard_limit:  # the supervisor must not hold the next task to it
                set_running(0, 0, 0, b"")
            count += 1
        set_running(0, 0, 0, b"")
        if count:
            engine.processed += count
            engine.pace.ran(count, monotonic() - began)

    def close(self) -> None:
        join_will_block.reset(self._token)
