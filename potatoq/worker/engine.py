"""The loop of a process that runs tasks: take a batch, hand it to the pool, settle, repeat."""

from __future__ import annotations

import logging
import os
import resource
import signal
import sys
import threading
from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import Any, Protocol

from potatoq.exceptions import StorageError
from potatoq.utils.bell import Bell
from potatoq.worker.board import Slot
from potatoq.worker.feed import Feed
from potatoq.worker.jobs import Job
from potatoq.worker.keeper import Keeper
from potatoq.worker.outage import GaveUp, Outage
from potatoq.worker.ownership import Disowned
from potatoq.worker.pace import Pace
from potatoq.worker.request import request_of
from potatoq.worker.runner import Runner
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker")

UNWIND_SECONDS = 1.0  # for a task that is cut off to leave its `finally` blocks
_IDLE_WAIT = 2.0
_SUMMARY_LENGTH = 1024


class Pool(Protocol):
    def kick(self) -> None:
        """Start the jobs that are waiting, as slots are or become free."""

    def close(self) -> None: ...


class Engine:
    def __init__(self, site: Site, slot: Slot, holder_id: str, slots: int, supervised: bool = False) -> None:
        self.site = site
        self.slot = slot
        self.slots = slots
        self.supervised = supervised
        self.feed = Feed(site, holder_id)
        self.runner = Runner(site, self.feed)
        self.pace = Pace()
        self.bell = Bell()
        self.processed = 0
        self._processed_earlier = slot.progress.processed
        self._idle_since = 0.0
        self._queues_changed = False
        self._wait_until = float("inf")  # for running tasks, once halted
        self._keeper = Keeper(self)
        site.app.publisher.outbox.persist = site.persist
        site.app.publisher.outbox.confirm_owner = self.feed.ownership.confirm

    def run(self, pool: Pool) -> None:
        """Until `stop`, or until this process has done its share."""
        keeper = threading.Thread(target=self._keeper.run, name="potatoq-keeper", daemon=True)
        keeper.start()
        outage = Outage("reach the broker")
        try:
            while not self.feed.halted and not self._is_spent():
                try:
                    self._turn(pool)
                    outage.ended()
                except StorageError as error:
                    self.bell.wait(outage.failed(error))
                except GaveUp:
                    break
            self.feed.halted = True
            self.feed.give_back()
            while self.feed.running and monotonic() < self._wait_until:
                self.bell.wait(0.1)
        finally:
            self._keeper.stop()
            keeper.join()
            self._close(pool)

    def _turn(self, pool: Pool) -> None:
        feed = self.feed
        self.bell.reset()
        if self._queues_changed:
            self._queues_changed = False
            with feed.talking:
                feed.consumer.set_queues(self.site.app.publisher.queues.consumed())
        free = self.slots - len(feed.running)
        if feed.halted or feed.waiting or free <= 0:
            feed.flush()
            self.bell.wait(0 if feed.halted else 0.1)
            return
        limit = self.pace.limit(free, self.site.options.batches)
        if self.supervised and (most := self.site.options.max_tasks_per_child):
            limit = min(limit, most - self.processed)
        taken = feed.refill(limit)
        self._idle_since = 0.0 if taken else self._idle_since or monotonic()
        self.post_progress()
        if taken:
            self.pace.took(taken)
            if not feed.waiting:  # all were parked or set aside, which says that this queue is quick to pass
                self.pace.ran(taken, 0)
            self._keeper.wake()
            pool.kick()
        else:
            self.site.meter.post(force=True)
            with feed.talking:
                feed.consumer.wait(_IDLE_WAIT, self.bell.fd)

    def post_progress(self) -> None:
        self.site.meter.post()
        busy = len(self.feed.running)
        self.slot.set_progress(self._processed_earlier + self.processed, busy, monotonic(), self._idle_since)

    def _is_spent(self) -> bool:
        options = self.site.options
        if not self.supervised:
            return False
        if self.runner.has_exited or self.processed >= (options.max_tasks_per_child or sys.maxsize):
            return True
        if options.max_memory_per_child and self.processed:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
                1024 if sys.platform == "darwin" else 1
            )
            if peak > options.max_memory_per_child:
                logger.warning("Replacing this child: it has used %d KiB, over its limit.", peak)
                return True
        return False

    def _close(self, pool: Pool) -> None:
        pool.close()
        self.post_progress()
        try:
            self.feed.close()
        except StorageError as error:
            logger.warning("Could not settle the last tasks, which are left to recovery: %s", error)
        self.site.meter.post(force=True)
        self.site.flush()
        self.bell.close()

    # From other threads

    def stop(self) -> None:
        """Start no more tasks. Safe in a signal handler."""
        is_first, self.feed.halted = not self.feed.halted, True
        if is_first and self.supervised:
            self.site.stopping.set()
        self.bell.ring()

    def abandon(self) -> None:
        """Cut off the tasks that are running. Recovery deals with them."""
        if not self.runner.is_abandoned:
            self.runner.is_abandoned = True
            self._wait_until = monotonic() + UNWIND_SECONDS
            self.stop()
            for job in list(self.feed.running.values()):
                with suppress(RuntimeError):  # its event loop has just closed
                    self.interrupt(job, Disowned)

    def interrupt(self, job: Job, error: type[BaseException]) -> bool:
        """Raise in the job's task, and in no later one of its thread. False if it is not in its task."""
        return bool(job.interrupt and job.interrupt(error, lambda: job.delivery.seq in self.feed.running))

    def settings_changed(self) -> None:
        self.feed.admission.forget_plans()
        self._queues_changed = True
        self.bell.ring()

    def terminate(self, task_ids: list[str], signum: int = signal.SIGTERM) -> None:
        for job in list(self.feed.running.values()):
            if job.request.id in task_ids:
                job.signum = signum
        self._keeper.wake()

    def requests(self) -> list[dict[str, Any]]:
        active, reserved = list(self.feed.running.values()), self.feed.waiting.copy()
        return [_describe(job) for job in (*active, *reserved)]

    def summaries(self, limit: int) -> list[dict[str, Any]]:
        return [_summarise(job) for job in list(self.feed.running.values())[:limit]]

    def totals(self) -> Counter[str]:
        return self.feed.admission.totals()


def _summarise(job: Job) -> dict[str, Any]:
    request = request_of(job)
    texts = {name: str(getattr(request, name)) for name in ("id", "name", "argsrepr", "kwargsrepr")}
    return {name: text[:_SUMMARY_LENGTH] for name, text in texts.items()} | {"time_start": request.time_start}


def _describe(job: Job) -> dict[str, Any]:
    request = request_of(job)
    if job.started_at:
        request.worker_pid = os.getpid()
    return request.info() | {
        "state": "active" if job.started_at else "reserved",
        "argsrepr": request.argsrepr,
        "kwargsrepr": request.kwargsrepr,
        "stamps": job.request.stamps,
    }
