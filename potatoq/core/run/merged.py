"""How a call that a flow rule merged with another, its leader, comes by that one's outcome.

The leader's own result may never be stored, or be forgotten at once. So a leader that has followers as it
starts stores a copy for them.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from potatoq.core import states
from potatoq.core.run import failures
from potatoq.core.run.calls import Again, Report
from potatoq.core.run.jobs import Job
from potatoq.core.run.tracer import Outcome
from potatoq.core.wire.task import FOLLOWED_HEADER, WAITS_HEADER

logger = logging.getLogger("celery.worker.request")

_REPLACED = "REPLACED"  # the copy's state, if the leader's result is to come from its replacement
_FIRST_PAUSE, _LONGEST_PAUSE, _MOST_WAITS = 0.1, 60.0, 1500  # about a day in all


def _copy_id(leader: str) -> str:
    return f"merged-{hashlib.blake2b(leader.encode(), digest_size=16).hexdigest()}"


def _merges(job: Job) -> bool:
    return bool((policy := job.runner.task._policy) and (policy.unique or policy.debounce))


def must_share(job: Job, outcome: Outcome) -> bool:
    if outcome.state == states.IGNORED:  # it leaves no result, even for those that came while it ran
        return (FOLLOWED_HEADER in vars(job.request) or _merges(job)) and job.runner.task.backend.is_readable
    return FOLLOWED_HEADER in vars(job.request) and outcome.state in (states.SUCCESS, states.FAILURE)


def share(job: Job, outcome: Outcome) -> None:
    state, value = outcome.state, outcome.value
    trace_text = outcome.einfo.traceback if outcome.einfo else None
    if state == states.IGNORED:
        state, value, trace_text = _REPLACED if job.is_handed_on else state, None, None
    store = partial(job.runner.task.backend.store_result, _copy_id(job.request.id), value, state, trace_text)
    failures.call_hook(job.persist, store)


def follow(job: Job, leader: str) -> Report:
    request, tracer, meta = job.request, job.runner.tracer, _outcome_of(job, leader)
    if meta["status"] == states.SUCCESS:
        tracer.adopt_success(request, meta["result"])
    elif meta["status"] == states.FAILURE:
        tracer.adopt_failure(request, meta["result"], meta.get("traceback"))
    elif meta["status"] != states.IGNORED:
        return _with_no_outcome(job, leader, meta["status"])
    logger.info("Task %r[%r] got the outcome of %.200r.", request.task, request.id, leader)
    return failures.explain(Report(meta["status"]), request, meta["result"])


def _outcome_of(job: Job, leader: str) -> Mapping[str, Any]:
    read = job.runner.task.backend.get_task_meta
    meta = job.persist(read, leader, cache=False)
    return meta if meta["status"] in states.READY_STATES else job.persist(read, _copy_id(leader), cache=False)


def _with_no_outcome(job: Job, leader: str, state: str) -> Report:
    """A call that comes back at once is run itself, which suits `Unique`, where it equals its leader."""
    waits, policy = job.request.get(WAITS_HEADER) or 0, job.runner.task._policy
    again = Again({WAITS_HEADER: waits + 1}, redelivered=False)
    # Once a deploy has removed the rule, a leader's retries no longer hold its followers back.
    if (state == _REPLACED or not _merges(job)) and waits < _MOST_WAITS:
        again.due = job.worker.wall_clock() + min(_FIRST_PAUSE * 1.5 ** min(waits, 20), _LONGEST_PAUSE)
    elif state != states.PENDING or waits or not (policy and policy.unique):
        return failures.revoked(job, f"merged with {leader}, which has no result")
    return Report(fate=again)
