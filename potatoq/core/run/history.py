"""What the history of tasks is told of a call that has ended."""

from __future__ import annotations

from base64 import b64decode
from contextlib import suppress

from msgspec.structs import replace

from potatoq.core.errors import MessageError, Reject, Retry
from potatoq.core.history.steps import MOST_STEPS, steps_after
from potatoq.core.history.tries import FAILED, Details, Try, storable
from potatoq.core.history.writer import Bounds, HistoryWriter
from potatoq.core.run.calls import Again, Call, Dead, Report, unread_request
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.request import Context
from potatoq.core.states import FAILURE, RETRY, REVOKED, SUCCESS
from potatoq.core.storage.lines import queue_of
from potatoq.core.support.einfo import ExceptionInfo
from potatoq.core.wire.envelope import unpack

_SHORT_MESSAGE = 3000  # bytes; its headers need no cutting
_LONGEST_TRACEBACK = 16_000
_NEXT_STEPS = 20


class TaskHistory:
    def __init__(self, context: WorkerContext, bounds: Bounds) -> None:
        self._worker = storable(context.hostname)
        self._now = context.wall_clock
        self.writer = HistoryWriter(lambda: context.app.broker.history, bounds)

    def record(self, call: Call, report: Report) -> None:
        """Called for every task, with the dispatcher's lock held. A plain success is not decoded again."""
        head, delivery, writer = call.head, call.delivery, self.writer
        if not writer.has_store:
            return None
        if report.members:
            return self._record_members(call, report.members)
        if not head or report.state != SUCCESS or len(delivery.payload) > _SHORT_MESSAGE:
            return self._record_any(call, report)
        sent_at, root_id = head.potatoq_sent, head.root_id
        writer.others.append(
            Try(
                head.id,
                head.task,
                queue_of(delivery.queue),
                self._worker,
                SUCCESS,
                self._now(),
                report.runtime,
                sent_at if type(sent_at) is float else None,
                head.argsrepr,
                head.kwargsrepr,
                head.retries if 0 <= head.retries < 2**31 else 0,
                None if root_id == head.id else root_id,
                head.parent_id,
                head.group,
                head.shadow,
                report.details,
            )
        )
        return None if writer.is_awake else writer.wake()

    def _record_members(self, call: Call, members: list[Try]) -> None:
        queue, now = queue_of(call.delivery.queue), self._now()
        for each in members:
            each.queue, each.worker, each.at = queue, self._worker, now
            self.writer.add(each)

    def _record_any(self, call: Call, report: Report) -> None:
        fate, details, payload = report.fate, report.details, call.delivery.payload
        state = RETRY if isinstance(fate, Again) else FAILURE if isinstance(fate, Dead) else None
        if not (call.id and (state := state or report.state)):
            return
        if state != RETRY and report.state in FAILED:
            state = report.state
        if state in FAILED:
            details = details or Details()
            details.payload, details.is_dead = payload, isinstance(fate, Dead)
            if isinstance(fate, Dead) and not details.error:
                details.error, details.reason = "DeadLetter", storable(fate.reason)
        headers = {}
        with suppress(MessageError):
            headers = unpack(payload).headers
        queue = queue_of(call.delivery.queue)
        record = Try.of(headers | {"id": call.id, "task": call.name}, queue, self._worker, state, self._now())
        record.runtime, record.details = report.runtime, details
        self.writer.add(record)


def tries_in_batch(batch: Context, report: Report) -> list[Try]:
    """Their queue, worker and time are left for the dispatcher. A failed one can be sent again by itself."""
    tries = []
    for call in batch.batch or ():
        record = Try.of(vars(call) | {"retries": batch.retries}, "", "", report.state or SUCCESS, 0.0)
        record.runtime = report.runtime
        if call.batch_revoked:
            record.state, record.details = REVOKED, details_of_error(call, "cancelled")
        elif record.state != SUCCESS:
            record.details = replace(
                report.details or Details(), steps=steps_after(call.id, call.group, vars(call))
            )
        elif call.batch_error is not None:
            record.state, record.details = FAILURE, details_of_error(call, call.batch_error)
        elif call.chain or call.chord:
            record.details = details_of_success(call)
        tries.append(record)
    failed = {each.id: each.details for each in tries if each.state in FAILED}
    for payload in map(b64decode, batch.args) if failed else ():
        if details := failed.get(unread_request(payload).id):
            details.payload = payload
    return tries


def details_of_success(request: Context) -> Details:
    """A workflow's first step lists all the rest. If each did, a long chain would take quadratic room."""
    most = _NEXT_STEPS if request.parent_id or request.group_index else MOST_STEPS
    return Details(steps_after(request.id, request.group, vars(request), most))


def details_of_error(request: Context, error: object, einfo: ExceptionInfo | None = None) -> Details:
    """`error` is an exception, or the reason why a task was revoked."""
    details = Details(steps_after(request.id, request.group, vars(request)))
    if isinstance(error, Retry) and isinstance(error.exc, BaseException):
        error = error.exc
    details.error = storable(type(error).__name__) if isinstance(error, BaseException) else "TaskRevokedError"
    try:
        details.reason = storable(str(error.reason if isinstance(error, Reject) else error))
    except Exception:
        details.reason = "<it cannot be printed>"
    if einfo:
        details.traceback = storable(einfo.traceback[-_LONGEST_TRACEBACK:], _LONGEST_TRACEBACK)
    return details
