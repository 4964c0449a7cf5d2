"""A thread that acts for a process while its tasks run."""

from __future__ import annotations

import logging
import signal
import threading
import time
from typing import TYPE_CHECKING

from potatoq import exceptions
from potatoq.exceptions import StorageError
from potatoq.worker.interrupts import HardLimit, Terminate
from potatoq.worker.jobs import Job, as_given
from potatoq.worker.outage import Outage
from potatoq.worker.request import request_of

if TYPE_CHECKING:
    from potatoq.worker.engine import Engine

logger = logging.getLogger("celery.worker.request")

SLOW = 0.05  # a task that runs this long must not keep its batch waiting
_TICK = 0.025
_AGAIN = 1.0


class Keeper:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._feed = engine.feed
        self._needed = threading.Event()
        self._stopped = threading.Event()
        self._outage = Outage("reach the broker")
        self._tended_at = 0.0

    def wake(self) -> None:
        if not self._needed.is_set():
            self._needed.set()

    def stop(self) -> None:
        self._stopped.set()
        self._needed.set()

    def run(self) -> None:
        feed = self._feed
        while self._needed.wait() and not self._stopped.wait(_TICK):
            if feed.running or feed.waiting:
                try:
                    self._tend()
                    if not self._engine.supervised:
                        self._enforce()
                except Exception:
                    logger.exception("The worker's keeper thread failed, and starts again.")
                    self._stopped.wait(_AGAIN)
            else:
                self._needed.clear()
                if feed.running or feed.waiting or self._stopped.is_set():
                    self._needed.set()

    def _tend(self) -> None:
        """Once a batch turns out slow, and each second after: settle what is done, and give the rest back."""
        feed, now = self._feed, time.monotonic()
        is_due = self._tended_at < feed.arrived_at or now - self._tended_at > _AGAIN
        is_due |= feed.halted and feed.has_news and not self._outage.failures
        if not is_due or not feed.talking.acquire(blocking=False):
            return
        try:
            # With a slot free, the engine does this itself as it fetches.
            if now - feed.arrived_at > SLOW and (feed.halted or len(feed.running) >= self._engine.slots):
                self._tended_at = now
                self._engine.pace.ran(1, SLOW)
                self._engine.post_progress()
                feed.give_back()
                feed.flush()
                feed.consumer.keep_alive()
                self._outage.ended()
        except StorageError as error:
            self._outage.failed(error)
        finally:
            feed.talking.release()

    def _enforce(self) -> None:
        """Time limits and `terminate`, where there is no supervisor to do it."""
        now, interrupt = time.monotonic(), self._engine.interrupt
        for job in list(self._feed.running.values()):
            if not (job.hard_limit or job.soft_limit or job.signum) or job.interrupt is None:
                continue
            if job.signum == signal.SIGUSR1:
                job.signum = None if interrupt(job, exceptions.SoftTimeLimitExceeded) else job.signum
            elif job.signum or 0 < job.hard_limit <= now - job.started_at:
                if now - job.ended_at > _AGAIN and interrupt(job, Terminate if job.signum else HardLimit):
                    job.ended_at = now  # a task that swallows it gets it again
            elif 0 < job.soft_limit <= now - job.started_at and not job.warned:
                announce_soft_limit(self._engine, job)
                interrupt(job, exceptions.SoftTimeLimitExceeded)


def announce_soft_limit(engine: Engine, job: Job) -> None:
    job.warned = True
    limit = as_given(job.soft_limit)
    logger.warning("Soft time limit (%ss) exceeded for %s", limit, request_of(job).humaninfo())
    engine.feed.admission.endings.call_hook(request_of(job).on_timeout, True, limit)
