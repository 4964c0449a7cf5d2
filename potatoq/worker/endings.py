"""What becomes of a task and its message when it does not simply succeed."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable
from typing import Any

from potatoq import exceptions, signals, states
from potatoq._state import current_call
from potatoq.app.context import Context
from potatoq.app.trace import Outcome
from potatoq.brokers.ports.queues import Delivery, Requeue
from potatoq.protocol.task import DEATHS_HEADER, is_usable_id
from potatoq.utils.einfo import ExceptionInfo
from potatoq.utils.text import printable
from potatoq.worker.jobs import Fate, Job, as_given, dead_letter, deaths_with_this, is_periodic, with_headers
from potatoq.worker.journal import Death
from potatoq.worker.request import request_of
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker.request")

OUTCOME_UNKNOWN = "outcome unknown: its worker's host vanished with the record of how far it had got"


class Endings:
    def __init__(self, site: Site) -> None:
        self._site = site

    def after(self, job: Job, outcome: Outcome) -> Fate:
        """The task raised, and the tracer has recorded that."""
        task, error = job.plan.task, outcome.value
        if outcome.state == states.REJECTED:
            if error.requeue and task.acks_late:
                return Requeue(job.delivery, with_headers(job.delivery, {}, redelivered=True))
            return self._dead(job, f"rejected: {error.reason!r}")
        if outcome.state == states.FAILURE and (
            task.dead_letter_failures or (task.acks_late and not _acks(task, task.acks_on_failure))
        ):
            return self._dead(job, f"failed: {type(error).__name__}")
        return None

    def revoked(self, job: Job, reason: str, signum: int | None = None) -> None:
        request, task = job.request, job.plan.task
        terminated, expired = reason == "terminated", reason == "expired"
        logger.info("Discarding %s task: %s", "terminated" if terminated else "revoked", _label(request))
        mark = task.backend.mark_as_revoked
        self._record(mark, request.id, reason, request=request, store_result=_stores_errors(job))
        if self._site.options.task_events:
            self._site.events.revoked(request, terminated, signum, expired)
        signals.task_revoked.send(
            task, request=request, terminated=terminated, signum=signum, expired=expired
        )
        self.account(request, states.REVOKED, None, reason)

    def timed_out(self, job: Job, limit: float) -> Fate:
        task = job.plan.task
        limit = as_given(limit)
        logger.error("Hard time limit (%ss) exceeded for %s", limit, _label(job.request))
        self.call_hook(request_of(job).on_timeout, False, limit)
        if task.acks_late and not _acks(task, task.acks_on_timeout):
            return self._again(job, exceptions.TimeLimitExceeded(limit))
        self._fail(job, exceptions.TimeLimitExceeded(limit))
        return self._dead(job, "failed: TimeLimitExceeded") if task.dead_letter_failures else None

    def lost(self, job: Job, death: Death | None, certain: bool = True) -> Fate:
        """The task's process died: by itself if `death` says how, or else with its whole worker."""
        task = job.plan.task
        if death and death.time_limit:
            return self.timed_out(job, death.time_limit)
        cause = f"Worker exited prematurely: {_describe(death)}." if certain else OUTCOME_UNKNOWN
        error = exceptions.WorkerLostError(cause)
        if task.acks_late and (death is None or task.reject_on_worker_lost):
            return self._again(job, error)
        if task.retry_on_worker_lost and self._retry(job, error):
            return None
        self._fail(job, error)
        return self._dead(job, lost_reason(error))

    def set_aside(self, delivery: Delivery, request: Context, reason: str, error: Exception) -> Fate:
        """For a message that cannot be run as a job. It fails too, so that nobody waits for it for ever."""
        if is_usable_id(request.id):
            self._record(self._site.app.backend.mark_as_failure, request.id, error, None, request)
            if self._site.options.task_events:
                self.call_hook(self._site.events.failed, request, error)
            self.call_hook(self.account, request, states.FAILURE, None, error)
        return dead_letter(delivery, reason, request.id, request.task)

    def account(self, request: Context, state: str, runtime: float | None, error: object) -> None:
        """Tell the meter and the scheduler how a run ended."""
        known = isinstance(request.task, str) and request.task in self._site.app.tasks
        self._site.meter.count(request.task if known else "unknown", state, runtime or 0.0)
        if is_periodic(request):
            self._record(self._site.runs.finished, request, state, runtime, error)

    def call_hook(self, hook: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        try:
            hook(*args, **kwargs)
        except Exception:
            logger.exception("%s raised", getattr(hook, "__qualname__", hook))

    def _again(self, job: Job, error: Exception) -> Fate:
        deaths = deaths_with_this(job.message.headers)
        if deaths < self._site.app.conf.task_max_deliveries:
            logger.warning("Task %s goes back to its queue: %s", _label(job.request), error)
            return Requeue(
                job.delivery, with_headers(job.delivery, {DEATHS_HEADER: deaths}, redelivered=True)
            )
        self._fail(job, error)
        return self._dead(job, f"worker lost {deaths} times: {error}")

    def _retry(self, job: Job, error: Exception) -> bool:
        request, task = job.request, job.plan.task
        token = current_call.set((task, request, None))
        try:
            with self._site.app.publisher.patiently():
                retry = task.retry(exc=error, throw=False)
            job.plan.tracer.raised(request, retry, 0.0)
        except Exception:  # no tries are left
            return False
        finally:
            current_call.reset(token)
        self.account(request, states.RETRY, None, retry)
        return True

    def _fail(self, job: Job, error: Exception) -> None:
        request, task = job.request, job.plan.task
        einfo = ExceptionInfo((type(error), error, None))
        logger.error("Task %s failed: %r", _label(request), error)
        self._record(
            task.backend.mark_as_failure, request.id, error, einfo.traceback, request, _stores_errors(job)
        )
        self.call_hook(task.on_failure, error, request.id, request.args, request.kwargs, einfo)
        self.call_hook(request_of(job).on_failure, einfo, send_failed_event=True, return_ok=False)
        details = {"args": request.args, "kwargs": request.kwargs, "traceback": None, "einfo": einfo}
        signals.task_failure.send(task, task_id=request.id, exception=error, **details)
        if self._site.options.task_events:
            self._site.events.failed(request, error, einfo.traceback)
        self.account(request, states.FAILURE, None, error)

    def _record(self, write: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        with self._site.app.publisher.patiently():
            self.call_hook(self._site.persist, write, *args, **kwargs)

    def _dead(self, job: Job, reason: str) -> Fate:
        return dead_letter(job.delivery, reason, job.request.id, job.request.task)


def lost_reason(error: Exception) -> str:
    return OUTCOME_UNKNOWN if str(error) == OUTCOME_UNKNOWN else f"worker lost: {error}"


def _acks(task: Any, specific: bool | None) -> bool:
    return bool(task.acks_on_failure_or_timeout if specific is None else specific)


def _stores_errors(job: Job) -> bool:
    return job.plan.tracer.wants_error(job.request)


def _label(request: Context) -> str:
    return printable(f"{request.task}[{request.id}]")


def _describe(death: Death | None) -> str:
    if death is None or death.exit_code is None:
        return "the whole worker died or stopped answering"
    if death.exit_code >= 0:
        return f"exitcode {death.exit_code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"signal {-death.exit_code} ({names.get(-death.exit_code, 'unnamed')})"
