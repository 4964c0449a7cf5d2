"""Sees one started job through to its fate."""

from __future__ import annotations

import logging
import os
import time

from potatoq import signals, states
from potatoq.app import trace
from potatoq.app.trace import HookExit, Outcome
from potatoq.backends.chords import is_second_copy
from potatoq.exceptions import WorkerShutdown, WorkerTerminate
from potatoq.protocol.task import COPY_HEADER
from potatoq.worker import forks
from potatoq.worker.feed import Feed
from potatoq.worker.interrupts import HardLimit, Terminate
from potatoq.worker.jobs import Fate, Job, dead_letter, is_periodic
from potatoq.worker.journal import Death
from potatoq.worker.outage import GaveUp
from potatoq.worker.ownership import Disowned
from potatoq.worker.request import request_of
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker.strategy")


class Runner:
    def __init__(self, site: Site, feed: Feed) -> None:
        self._site = site
        self._feed = feed
        self._count = site.meter.count
        self._endings = feed.admission.endings
        self._pid = os.getpid()
        self.has_exited = False  # a task has asked this child to end
        self.is_abandoned = False  # running tasks are being cut off

    def execute(self, job: Job) -> None:
        job.plan.started += 1
        try:
            if job.watched and not self.before(job):
                return
            outcome = job.plan.run(job.request)
            if job.watched or outcome.state != states.SUCCESS:
                self.after(job, outcome)
            else:
                self._feed.finish(job, None, outcome.unstored)
                self._count(job.request.task, states.SUCCESS, outcome.runtime)
        except BaseException as error:
            self.cut_short(job, error)

    def before(self, job: Job) -> bool:
        """Announce the job. False if it is not to run, and then it is finished."""
        request, site = job.request, self._site
        if logger.isEnabledFor(logging.INFO):
            data = {"id": request.id, "name": request.shadow or request.task, "eta": request.eta}
            data.update(args=request.get("argsrepr"), kwargs=request.get("kwargsrepr"))
            logger.info(trace.LOG_RECEIVED, data, extra={"data": data})
        if signals.task_received.receivers:
            try:
                signals.task_received.send(site.consumer, request=request_of(job))
            except (WorkerShutdown, WorkerTerminate) as error:
                site.stop_if_asked(error)
        events = site.options.task_events
        if events:
            site.events.received(request)
        if not self._may_run(job):
            self._feed.finish(job)
            return False
        if job.plan.request_cls:
            request_of(job).worker_pid = os.getpid()
            self._endings.call_hook(job.custom.on_accepted, os.getpid(), time.monotonic())
        if events:
            site.events.started(request)
        return True

    def _may_run(self, job: Job) -> bool:
        request, site, revoked = job.request, self._site, self._site.revoked
        if job.expired or (revoked.keys and request in revoked):
            self._endings.revoked(job, "expired" if job.expired else "revoked")
            return False
        reason = site.persist(site.runs.admit, request) if is_periodic(request) else None
        if request.get(COPY_HEADER) and site.persist(is_second_copy, job.plan.task.backend, request):
            reason = "this chord's body was sent twice, and the other copy has started"
        if reason:
            logger.info("Skipping %r[%r]: %s", request.task, request.id, reason)
        return not reason

    def after(self, job: Job, outcome: Outcome) -> None:
        request, succeeded = job.request, outcome.state == states.SUCCESS
        if outcome.unstored and is_periodic(request):
            self._feed.store(job, outcome.unstored)
            outcome.unstored = None
        # Before the job is finished: recovery tells the scheduler only of those that are not.
        self._endings.account(request, outcome.state, outcome.runtime, None if succeeded else outcome.value)
        self._feed.finish(job, None if succeeded else self._endings.after(job, outcome), outcome.unstored)
        if self._site.options.task_events:
            self._site.events.finished(request, outcome)
        if job.plan.request_cls:
            self._call_request_hooks(job, outcome)

    def _call_request_hooks(self, job: Job, outcome: Outcome) -> None:
        custom, call = request_of(job), self._endings.call_hook
        call(custom.on_success, (outcome.einfo is not None, outcome.einfo or outcome.value, outcome.runtime))
        if outcome.einfo:
            call(custom.on_failure, outcome.einfo, return_ok=True)
        if outcome.state == states.RETRY:
            call(custom.on_retry, outcome.einfo)

    def cut_short(self, job: Job, error: BaseException) -> None:
        """Something got past the tracer."""
        if os.getpid() != self._pid:  # the task forked, and this is its copy
            forks.exit_now(forks.exit_status(error))
        if isinstance(error, HookExit) and self._prevented_recording(cause := error.__cause__ or error):
            error = cause
        try:
            if isinstance(error, HookExit):
                self.after(job, error.outcome)
                self._exit(error.__cause__ or error, ends_solo=not isinstance(error.__cause__, Terminate))
            elif self.is_abandoned or isinstance(error, GaveUp):
                self._feed.leave_to_recovery(job)
            elif job.delivery.seq in self._feed.running:
                self._feed.finish(job, self._fate(job, error))
            else:
                logger.error(
                    "Failed after the end of %r[%r]", job.request.task, job.request.id, exc_info=error
                )
        except SystemExit as second:  # storage is away during a shutdown, or a failure's hook exits too
            self._exit(second, ends_solo=False)
            if isinstance(second, GaveUp):
                self._feed.leave_to_recovery(job)
            elif job.delivery.seq in self._feed.running:
                request = job.request
                self._feed.finish(
                    job, dead_letter(job.delivery, f"worker lost: {error!r}", request.id, request.task)
                )

    def _prevented_recording(self, cause: BaseException) -> bool:
        """A cold shutdown raises Disowned too, and an outcome that was recorded before that stands."""
        return isinstance(cause, GaveUp) or (isinstance(cause, Disowned) and not self.is_abandoned)

    def _fate(self, job: Job, error: BaseException) -> Fate:
        request = job.request
        if isinstance(error, HardLimit):
            return self._endings.timed_out(job, job.hard_limit)
        if isinstance(error, Disowned):
            logger.warning(
                "Dropped the outcome of %r[%r]: this worker was taken for dead.", request.task, request.id
            )
            # `Ownership.amend` puts recovery's verdict in its place.
            return dead_letter(job.delivery, "worker lost: it stopped answering", request.id, request.task)
        if isinstance(error, Exception):
            logger.critical(
                "Could not record the outcome of %r[%r]", request.task, request.id, exc_info=error
            )
            return self._endings.set_aside(job.delivery, request, f"internal error: {error!r}", error)
        self._exit(error, ends_solo=False)
        if isinstance(error, Terminate):
            self._endings.revoked(job, "terminated", job.signum)
            return None
        return self._endings.lost(job, Death(forks.exit_status(error)))

    def _exit(self, error: BaseException, ends_solo: bool) -> None:
        """A child ends at any exit. The other pools have no process to spare, and end only when meant to."""
        pool = self._site.options.pool
        if pool == "prefork":
            self.has_exited = True
        elif not self._site.stop_if_asked(error) and ends_solo and pool == "solo":
            self._site.consumer.controller.stop(exitcode=forks.exit_status(error))
