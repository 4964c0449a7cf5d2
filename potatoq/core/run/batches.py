"""Running a task under `Batch`: its function gets many calls, and each then gets its own outcome."""

from __future__ import annotations

import base64
import logging
import os
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from potatoq.core.current import current_job
from potatoq.core.errors import Retry
from potatoq.core.run.calls import unread_request
from potatoq.core.run.ports import Task
from potatoq.core.run.request import Context
from potatoq.core.run.tracer import Outcome, Steps, Tracer
from potatoq.core.states import STARTED
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.serializers import Decoder
from potatoq.core.wire.task import BATCH_HEADER, REVOKED_HEADER

logger = logging.getLogger("celery.app.trace")


class BatchTracer(Tracer):
    """A request is a batch, whose arguments are its calls' messages, or else it is a batch's only call."""

    def __init__(self, task: Task, steps: Steps, decoder: Decoder, *, eager: bool, propagate: bool) -> None:
        super().__init__(task, steps, eager=eager, propagate=propagate)
        self._decoder = decoder

    def members(self, request: Context) -> list[Context]:
        if BATCH_HEADER not in vars(request):
            return []
        if request.batch is None:
            request.batch = []
            for text in request.args:
                try:
                    message = unpack(base64.b64decode(text))
                    request.batch.append(Context.from_message(message, self._decoder, request.hostname))
                except Exception as error:
                    self._fail_unreadable(text, error)
            revoked = set(request.get(REVOKED_HEADER, ()))
            for call in request.batch:
                if call.id in revoked:
                    self._revoke(call, "revoked")
            request.batch = [each for each in request.batch if not each.batch_revoked]
        return request.batch

    def _still_wanted(self, request: Context) -> list[Context]:
        """End the batch's calls that are cancelled, and return the others."""
        calls = self.members(request)
        if calls:
            _is_cancelled()  # which looks at each of them
        for call in calls:
            if call.found_cancelled and not call.batch_revoked:
                self._revoke(call, "cancelled")
        return [each for each in calls if not each.batch_revoked]

    def _revoke(self, call: Context, reason: str) -> None:
        call.batch_revoked = True
        with self._steps.patiently():
            mark = self.backend.mark_as_revoked
            self._hook(call, self.persist, mark, call.id, reason, call, self.wants_error(call))

    def _fail_unreadable(self, text: str, error: Exception) -> None:
        call = unread_request(base64.b64decode(text))
        logger.error("Left the unreadable call %r out of its batch: %r", call.id, error)
        if call.id:
            self.adopt_failure(call, error, None)

    def begin(self, request: Context, is_announced: bool = False) -> object:
        is_batch = BATCH_HEADER in vars(request)
        if is_batch:
            calls = request.batch = self._still_wanted(request)
            self._record_start(calls)
        else:
            calls = [request.for_call(request.args, request.kwargs)]
        request.sent_arguments = request.args, request.kwargs
        request.args, request.kwargs = (self._given(calls),), {}
        return super().begin(request, is_announced) if calls else None

    def _record_start(self, calls: list[Context]) -> None:
        if not self.task.track_started:
            return

        def write() -> None:
            for call in filter(self._wants_result, calls):
                meta = {"pid": os.getpid(), "hostname": call.hostname}
                self.persist(self.backend.store_result, call.id, meta, STARTED, request=call)

        job = current_job.get()
        job.write_state(write) if job and job.write_state else write()

    def record_retry(self, request: Context, retry: Retry, trace_text: str | None = None) -> None:
        if BATCH_HEADER not in vars(request):
            return super().record_retry(request, retry, trace_text)
        if not vars(retry).get("is_recorded"):
            vars(retry)["is_recorded"] = True
            trace_text = trace_text or "".join(traceback.format_exception(retry))
            for call in filter(self.wants_error, self._still_wanted(request)):
                mark = self.backend.mark_as_retry
                self._hook(request, self.persist, mark, call.id, retry.exc or retry, trace_text, call)
        return None

    def returned(self, request: Context, value: object, runtime: float) -> Outcome:
        with self._ending(request):
            return self._conclude(request, value, runtime)

    def _conclude(self, request: Context, value: object, runtime: float) -> Outcome:
        calls = self.members(request)
        if request.found_cancelled or (calls and _is_cancelled()):  # it may have stopped half-way
            return super().returned(request, value, runtime)
        count = len(calls) if BATCH_HEADER in vars(request) else 1
        values = [None] * count if value is None else value
        if not isinstance(values, list | tuple) or len(values) != count:
            found = f"a list of {len(values)}" if isinstance(values, list | tuple) else f"{value!r:.80}"
            text = f"Task {self.task.name!r} got {count} calls, so it must return None or a list of {count}"
            return self.raised(request, TypeError(f"{text}, not {found}."), runtime)
        if BATCH_HEADER in vars(request):
            self._share_out(calls, values)
        elif isinstance(value := values[0], Exception):
            return self.raised(request, value, runtime)
        return super().returned(request, value, runtime)

    def adopt_failure(self, request: Context, error: BaseException, trace_text: str | None) -> None:
        request.batch_error = error
        super().adopt_failure(request, error, trace_text)

    def _returns_quickly(self, request: Context) -> bool:
        return False

    def _share_out(self, calls: list[Context], values: Sequence[object]) -> None:
        """Plain results are stored together."""
        together = []
        for call, value in zip(calls, values, strict=True):
            try:
                if call.found_cancelled:
                    self._revoke(call, "cancelled")
                elif isinstance(value, Exception):
                    logger.error("Task %s[%s] failed in its batch: %r", self.task.name, call.id, value)
                    self.adopt_failure(call, value, None)
                elif not self._steps.defers_result or call.chain or call.callbacks or call.chord:
                    self.adopt_success(call, value)
                elif self._wants_result(call):
                    together.append((call.id, self.backend.encode_success(call.id, value, call)))
            except Exception as error:  # its result cannot be encoded
                self.adopt_failure(call, error, None)
        if together:
            self.persist(self.backend.store_encoded, together)

    def raised(self, request: Context, error: BaseException, runtime: float) -> Outcome:
        with self._ending(request):
            return super().raised(request, error, runtime)

    def record_failure(self, request: Context, outcome: Outcome) -> None:
        for call in self._still_wanted(request):
            self.adopt_failure(call, outcome.value, outcome.einfo.traceback if outcome.einfo else None)
        has_run_here = request.sent_arguments is not None  # so that `raised` is what called this
        with nullcontext() if has_run_here else self._ending(request):
            super().record_failure(request, outcome)

    def wants_error(self, request: Context) -> bool:
        return BATCH_HEADER not in vars(request) and super().wants_error(request)

    def _given(self, calls: list[Context]) -> list[Context]:
        """The list that the function gets, and may change."""
        return list(calls)

    @contextmanager
    def _ending(self, request: Context) -> Iterator[None]:
        """Hooks and signals get a batch's calls, as its function did, and not their encoded messages."""
        sent = request.sent_arguments or (request.args, request.kwargs)
        is_batch = BATCH_HEADER in vars(request)
        request.args, request.kwargs = ((self._given(self.members(request)),), {}) if is_batch else sent
        try:
            yield
        finally:
            request.args, request.kwargs = sent


def _is_cancelled() -> bool:
    return bool((job := current_job.get()) and job.is_cancelled)
