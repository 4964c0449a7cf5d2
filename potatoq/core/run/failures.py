"""Recording the end of a task that did not get to record its own: revoked, cut off, lost or unreadable."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import ParamSpec

from potatoq.core import errors as exceptions
from potatoq.core import signals, states
from potatoq.core.control import events
from potatoq.core.current import current_job
from potatoq.core.run.calls import Again, Dead, Death, Report, deaths_with_this, is_periodic
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.history import details_of_error, details_of_success
from potatoq.core.run.jobs import Job, as_given
from potatoq.core.run.ports import Task
from potatoq.core.run.request import Context
from potatoq.core.run.stack import current_call
from potatoq.core.run.tracer import Outcome
from potatoq.core.support.einfo import ExceptionInfo
from potatoq.core.support.saferepr import saferepr
from potatoq.core.support.text import printable
from potatoq.core.wire.task import DEATHS_HEADER, is_usable_id

P = ParamSpec("P")

logger = logging.getLogger("celery.worker.request")

_LONGEST_REASON = 500  # characters, as many as a periodic run's history keeps
OUTCOME_UNKNOWN = "outcome unknown: its worker went silent, and its last records may not have arrived"


def fate_after(job: Job, outcome: Outcome) -> Again | Dead | None:
    """What becomes of the message of a task that raised, once the tracer has recorded the error."""
    task, error = job.runner.task, outcome.value
    if outcome.state == states.REJECTED:
        return Again() if error.requeue and task.acks_late else Dead(f"rejected: {error.reason!r}")
    if outcome.state == states.FAILURE and (
        task.dead_letter_failures or (task.acks_late and not _acks(task, task.acks_on_failure))
    ):
        return Dead(f"failed: {type(error).__name__}")
    return None


def revoked(job: Job, reason: str, signum: int | None = None) -> Report:
    request, task = job.request, job.runner.task
    terminated, expired = reason == "terminated", reason == "expired"
    logger.info("Discarding %s task: %s", "terminated" if terminated else "revoked", _label(request))
    with job.worker.app.patiently(job.persist), running(job):
        for each in (*job.runner.tracer.members(request), request):
            is_stored = job.runner.tracer.wants_error(each)
            call_hook(job.persist, partial(task.backend.mark_as_revoked, each.id, reason, each, is_stored))
    signals.task_revoked.send(task, request=request, terminated=terminated, signum=signum, expired=expired)
    return _report(request, states.REVOKED, reason, events.revoked(terminated, signum, expired))


def timed_out(job: Job, limit: float) -> Report:
    task, error = job.runner.task, exceptions.TimeLimitExceeded(limit := as_given(limit))
    logger.error("Hard time limit (%ss) exceeded for %s", limit, _label(job.request))
    call_hook(job.celery_request().on_timeout, False, limit)
    if task.acks_late and not _acks(task, task.acks_on_timeout):
        return _again(job, error)
    return _fail(job, error, "failed: TimeLimitExceeded" if task.dead_letter_failures else None)


def lost(job: Job, death: Death | None, is_certain: bool) -> Report:
    """The task's process died: by itself if `death` says how, or else with its whole worker."""
    task = job.runner.task
    cause = f"Worker exited prematurely: {_describe(death)}." if is_certain else OUTCOME_UNKNOWN
    error = exceptions.WorkerLostError(cause)
    if task.acks_late and (death is None or task.reject_on_worker_lost):
        return _again(job, error)
    if task.retry_on_worker_lost and (retry := copy_context().run(_retry, job, error)):
        return retry
    return _fail(job, error, lost_reason(error))


def set_aside(context: WorkerContext, request: Context, reason: str, error: Exception) -> Report:
    """Make a dead letter of a message that cannot be run. It fails too, so that nobody waits for ever."""
    if not is_usable_id(request.id):
        return Report(fate=Dead(reason))
    app = context.app
    with app.patiently(context.persist):
        call_hook(context.persist, partial(app.backend.mark_as_failure, request.id, error, None, request))
    report = _report(request, states.FAILURE, error, events.failed(error))
    report.fate = Dead(reason)
    return report


def lost_reason(error: Exception) -> str:
    return OUTCOME_UNKNOWN if str(error) == OUTCOME_UNKNOWN else f"worker lost: {error}"


def explain(report: Report, request: Context, error: object, einfo: ExceptionInfo | None = None) -> Report:
    """Add what the history of tasks, and that of a periodic entry, need."""
    is_success = report.state == states.SUCCESS
    report.details = details_of_success(request) if is_success else details_of_error(request, error, einfo)
    if is_periodic(vars(request)):
        report.reason = saferepr(error, _LONGEST_REASON)
        report.retry_when = error.when if isinstance(error, exceptions.Retry) else None
    return report


def call_hook(hook: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """Call the project's code, and only log its error."""
    try:
        hook(*args, **kwargs)
    except Exception:
        logger.exception("%s raised", getattr(hook, "__qualname__", hook))


def _report(request: Context, state: str, error: object, event: events.Fields | None) -> Report:
    return explain(Report(state, events=[event] if event else None), request, error)


def _again(job: Job, error: Exception) -> Report:
    deaths = deaths_with_this(job.message.headers)
    if deaths < job.worker.app.settings.max_deliveries:
        logger.warning("Task %s goes back to its queue: %s", _label(job.request), error)
        return Report(fate=Again({DEATHS_HEADER: deaths}), details=details_of_error(job.request, error))
    return _fail(job, error, f"worker lost {deaths} times: {error}")


def _retry(job: Job, error: Exception) -> Report | None:
    request, task = job.request, job.runner.task
    current_job.set(job)
    current_call.set((task, request, None))
    try:
        job.runner.tracer.raised(request, retry := task.retry(exc=error, throw=False), 0.0)
    except Exception:  # no tries are left
        return None
    return explain(Report(states.RETRY), request, retry)


def _fail(job: Job, error: Exception, dead: str | None) -> Report:
    """Record a failure. With `dead`, the message is kept as a dead letter for that reason."""
    request = job.request
    einfo = ExceptionInfo((type(error), error, None))
    logger.error("Task %s failed: %r", _label(request), error)
    with running(job):
        job.runner.tracer.record_failure(request, Outcome(states.FAILURE, error, 0.0, einfo))
    call_hook(job.celery_request().on_failure, einfo, send_failed_event=True, return_ok=False)
    report = _report(request, states.FAILURE, error, events.failed(error, einfo.traceback))
    report.fate = Dead(dead) if dead else None
    return report


@contextmanager
def running(job: Job) -> Iterator[None]:
    """Make this the current job, so that its hooks' writes wait out outages and respect its ownership."""
    token = current_job.set(job)
    try:
        yield
    finally:
        current_job.reset(token)


def _acks(task: Task, specific: bool | None) -> bool:
    return bool(task.acks_on_failure_or_timeout if specific is None else specific)


def _label(request: Context) -> str:
    return printable(f"{request.task}[{request.id}]")


def _describe(death: Death | None) -> str:
    if death is None or death.exit_code is None:
        return "the whole worker died or stopped answering"
    if death.exit_code >= 0:
        return f"exitcode {death.exit_code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"signal {-death.exit_code} ({names.get(-death.exit_code, 'unnamed')})"
