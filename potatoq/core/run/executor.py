"""Sees one assignment through to its report: read it, announce it, run it, and sum it up."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable

from potatoq.core import signals, states
from potatoq.core.control import events
from potatoq.core.current import current_job
from potatoq.core.errors import MessageError, NotRegistered, WorkerShutdown, WorkerTerminate
from potatoq.core.run import failures, history, merged
from potatoq.core.run.calls import Assignment, Dead, Death, Lost, Report, Unrecorded, unread_request
from potatoq.core.run.context import Disowned, WorkerContext
from potatoq.core.run.interrupts import HardLimit, Terminate
from potatoq.core.run.jobs import Job, JobReader, as_given
from potatoq.core.run.outage import GaveUp
from potatoq.core.run.request import Context
from potatoq.core.run.tracer import HookExit, Outcome
from potatoq.core.support import forks
from potatoq.core.support.signal import Signal
from potatoq.core.support.text import printable
from potatoq.core.wire.envelope import Message, unpack
from potatoq.core.wire.task import BATCH_HEADER, COPY_HEADER, FOLLOWS_HEADER, instant

logger = logging.getLogger("celery.worker.strategy")
_consumer_logger = logging.getLogger("celery.worker.consumer")

_LARGE_RESULT = 64 * 1024  # stored from here, rather than copied to the dispatcher


class Executor:
    """Runs assignments in a slot. It is safe to share between threads."""

    def __init__(self, context: WorkerContext, await_results: Callable[[], None]) -> None:
        self._context, self._clock = context, context.clock
        self._reader = JobReader(context, await_results)
        self._pid = os.getpid()
        self.has_exited = False  # a task has asked this child to end

    def read(self, assignment: Assignment) -> Job | Report:
        """The job to run, or the report of a message that cannot be run."""
        message = request = None
        try:
            request = self._reader.decode(message := unpack(assignment.payload))
            if assignment.time_limits:
                self._reader.set_time_limits(request.task, assignment.time_limits)
            job = self._reader.job(assignment.number, message, request)
            job.soft_limit = float(request.soft_time_limit or job.runner.soft_limit)
            job.hard_limit = float(request.time_limit or job.runner.hard_limit)
            if request.eta or request.expires:
                _check_times(request)
            if BATCH_HEADER in vars(request) and not ((policy := job.runner.task._policy) and policy.batch):
                raise MessageError(f"it is a batch, and {request.task!r} no longer has the rule Batch")
        except Exception as error:
            return self._refuse(message, request or unread_request(assignment.payload), error)
        job.started_at = self._clock()
        return job

    def execute(self, job: Job, assignment: Assignment) -> Report:
        token = current_job.set(job)
        try:
            return self.before(job, assignment) or self.after(job, assignment, job.runner.run(job.request))
        except BaseException as error:
            return self.cut_short(job, assignment, error)
        finally:
            current_job.reset(token)

    def before(self, job: Job, assignment: Assignment) -> Report | None:
        """Announce the job. Returns its report if it is not to run."""
        request = job.request
        if not job.is_surely_owned:  # as when the process was frozen with this in hand
            job.confirm_owner()
        if logger.isEnabledFor(logging.INFO):
            data = {"id": request.id, "name": request.shadow or request.task, "eta": request.eta}
            data.update(args=request.get("argsrepr"), kwargs=request.get("kwargsrepr"))
            logger.info(job.runner.tracer.log.LOG_RECEIVED, data, extra={"data": data})
        if signals.task_received.receivers:
            announce_receipt(job, signals.task_received)
        if assignment.discard:
            return failures.revoked(job, assignment.discard)
        if (request.chain or request.group) and job.is_cancelled:
            return failures.revoked(job, "revoked")
        if COPY_HEADER in vars(request) and job.persist(job.runner.task.backend.is_second_copy, request):
            reason = "this chord's body was sent twice, and the other copy has started"
            logger.info("Skipping %r[%r]: %s", request.task, request.id, reason)
            return Report()
        if FOLLOWS_HEADER in vars(request):
            return merged.follow(job, request.get(FOLLOWS_HEADER))
        if job.runner.has_request_hooks:
            job.celery_request().worker_pid = os.getpid()
            failures.call_hook(job.celery_request().on_accepted, os.getpid(), time.monotonic())
        return None

    def begins_quickly(self, job: Job, assignment: Assignment) -> bool:
        """Whether `before` would wait for no server, and no coroutine."""
        if signals.task_received.receivers and signals.task_received.has_async_receivers:
            return False
        if (job.request.chain or job.request.group) and job.is_cancelled:
            return False
        headers = vars(job.request)
        return job.is_surely_owned and not (
            assignment.discard or COPY_HEADER in headers or FOLLOWS_HEADER in headers
        )

    def after(self, job: Job, assignment: Assignment, outcome: Outcome) -> Report:
        report = Report(outcome.state, outcome.runtime, outcome.unstored)
        if merged.must_share(job, outcome):
            merged.share(job, outcome)
        if outcome.state != states.SUCCESS:
            if outcome.state == states.REVOKED:
                return failures.revoked(job, "cancelled")
            report.fate = failures.fate_after(job, outcome)
            failures.explain(report, job.request, outcome.value, outcome.einfo)
        else:
            if job.request.chain or job.request.chord:
                report.details = history.details_of_success(job.request)
            if outcome.unstored and len(outcome.unstored) >= _LARGE_RESULT:
                store_result(job, report)
        if job.request.batch and not report.fate:
            report.members = history.tries_in_batch(job.request, report)
        if assignment.wants_events:
            report.events = events.finished(job.runner.task, outcome)
        if job.runner.has_request_hooks:
            _call_request_hooks(job, outcome)
        return report

    def ends_quickly(self, job: Job, outcome: Outcome) -> bool:
        """Whether `after` would wait for no server."""
        if merged.must_share(job, outcome):
            return False
        if outcome.unstored is None:
            return outcome.state != states.REVOKED
        return len(outcome.unstored) < _LARGE_RESULT

    def cut_short(self, job: Job, assignment: Assignment, error: BaseException) -> Report:
        """The report for an error that got past the tracer, such as an exit or an interrupt."""
        if os.getpid() != self._pid:  # the task forked, and this is its copy
            forks.exit_now(forks.exit_status(error))
        cause = error.__cause__ or error if isinstance(error, HookExit) else error
        try:
            if isinstance(cause, GaveUp):
                return Report(fate=Unrecorded())
            if isinstance(error, HookExit):  # the outcome was recorded, and stands
                self._exit(cause, ends_solo=not isinstance(cause, Terminate | HardLimit | Disowned))
                return self.after(job, assignment, error.outcome)
            return self._report_of(job, error)
        except SystemExit as second:  # storage is away during a shutdown, or a failure's hook exits too
            self._exit(second, ends_solo=False)
            return Report(
                fate=Unrecorded() if isinstance(second, GaveUp) else Dead(f"worker lost: {error!r}")
            )

    def _report_of(self, job: Job, error: BaseException) -> Report:
        request = job.request
        if isinstance(error, Disowned):
            return Report(fate=Lost())
        if isinstance(error, Exception):
            logger.critical(
                "Could not record the outcome of %r[%r]", request.task, request.id, exc_info=error
            )
            return failures.set_aside(self._context, request, f"internal error: {error!r}", error)
        self._exit(error, ends_solo=False)
        if isinstance(error, HardLimit):
            return Report(fate=Lost(Death(time_limit=job.hard_limit)))
        if isinstance(error, Terminate):
            return Report(fate=Lost(Death(terminated_by=job.signum)))
        return Report(fate=Lost(Death(forks.exit_status(error))))

    def _exit(self, error: BaseException, ends_solo: bool) -> None:
        """A child ends at any exit. The other pools have no process to spare, and end only when meant to."""
        pool = self._context.options.pool
        if pool == "prefork":
            self.has_exited = True
        elif not self._context.stop_if_asked(error) and ends_solo and pool == "solo":
            self._context.stop(forks.exit_status(error))

    def _refuse(self, message: Message | None, request: Context, error: Exception) -> Report:
        name, sender = request.task, self._context.consumer
        try:
            if isinstance(error, NotRegistered):
                reason = f"unregistered task {name!r:.200}"
                _consumer_logger.error(
                    "Received unregistered task of type %.200r. It is kept as a dead letter. Does this "
                    "worker import the task's module?",
                    name,
                )
                signals.task_unknown.send(sender, message=message, exc=error, name=name, id=request.id)
            else:
                reason = f"unreadable message: {type(error).__name__}: {error!s:.500}"
                _consumer_logger.error("Set aside an %s. It is kept as a dead letter.", printable(reason))
                signals.task_rejected.send(sender, message=message, exc=error)
            return failures.set_aside(self._context, request, reason, error)
        except SystemExit as leaving:
            self._exit(leaving, ends_solo=False)
            return Report(fate=Unrecorded() if isinstance(leaving, GaveUp) else Dead(reason))


def store_result(job: Job, report: Report) -> None:
    """Store the report's result from this process, and so spare the dispatcher."""
    if report.result:
        job.persist(job.runner.task.backend.store_encoded, [(job.request.id, report.result)], _confirm(job))
        report.result = None


def announce_receipt(job: Job, signal: Signal) -> None:
    try:
        signal.send(job.worker.consumer, request=job.celery_request())
    except (WorkerShutdown, WorkerTerminate) as error:
        job.worker.stop_if_asked(error)


def announce_soft_limit(job: Job) -> None:
    limit, request = as_given(job.soft_limit), job.celery_request()
    failures.logger.warning("Soft time limit (%ss) exceeded for %s", limit, request.humaninfo())
    failures.call_hook(request.on_timeout, True, limit)


def _check_times(request: Context) -> None:
    for text in filter(None, (request.expires, request.eta)):
        instant(text)


def _confirm(job: Job) -> Callable[[str], bool]:
    def is_ours(task_id: str) -> bool:
        job.confirm_owner()
        return True

    return is_ours


def _call_request_hooks(job: Job, outcome: Outcome) -> None:
    custom, call = job.celery_request(), failures.call_hook
    call(custom.on_success, (outcome.einfo is not None, outcome.einfo or outcome.value, outcome.runtime))
    if outcome.einfo:
        call(custom.on_failure, outcome.einfo, return_ok=True)
    if outcome.state == states.RETRY:
        call(custom.on_retry, outcome.einfo)
