"""The names of celery-batches, on top of `Batch`. Under the alias, `import celery_batches` gives this."""

from __future__ import annotations

from typing import Any, Self

from potatoq.app._flow import policy_of
from potatoq.app.task import Task
from potatoq.core.flow.policy import Policy, rules_in
from potatoq.core.flow.rules import MOST_BATCHED, Batch
from potatoq.core.run.batches import BatchTracer
from potatoq.core.run.request import Context
from potatoq.core.run.tracer import Outcome, Tracer
from potatoq.core.states import READY_STATES
from potatoq.core.support.properties import cached_property

__all__ = ["Batches", "SimpleRequest"]


class SimpleRequest(Context):
    """One call of a batch. Projects make these by hand in their tests."""

    name: str
    request_dict: dict[str, Any] | None

    def __init__(
        self,
        id: str,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[Any, Any],
        delivery_info: dict[str, Any],
        hostname: str,
        ignore_result: bool,
        reply_to: str | None,
        correlation_id: str | None,
        request_dict: dict[str, Any] | None,
    ) -> None:
        super().__init__(id=id, name=name, task=name, args=args, kwargs=kwargs, request_dict=request_dict)
        self.delivery_info, self.hostname, self.ignore_result = delivery_info, hostname, ignore_result
        self.reply_to, self.correlation_id = reply_to, correlation_id

    @classmethod
    def _of(cls, call: Context) -> Self:
        request = cls.__new__(cls)
        vars(request).update(vars(call), name=call.task, headers=call.headers, request_dict=dict(vars(call)))
        return request


class _Tracer(BatchTracer):
    """The function stores its calls' results itself, and what it returns is only for hooks and signals."""

    def _given(self, calls: list[Context]) -> list[Context]:
        return list(map(SimpleRequest._of, calls))

    def _record_start(self, calls: list[Context]) -> None:
        """As on Celery, a call is pending until the function stores its result, which it may never do."""

    def returned(self, request: Context, value: object, runtime: float) -> Outcome:
        request.ignore_result = request.ignore_result or not self.eager
        try:
            return Tracer.returned(self, request, value, runtime)
        finally:
            request.args, request.kwargs = request.sent_arguments or (request.args, request.kwargs)

    def adopt_failure(self, request: Context, error: BaseException, trace_text: str | None) -> None:
        """A call that the function had ended before it failed keeps that outcome."""
        if self.wants_error(request) and self.backend.is_readable:
            meta = self.persist(self.backend.get_task_meta, request.id, cache=False)
            if meta["status"] in READY_STATES:
                return
        super().adopt_failure(request, error, trace_text)


class Batches(Task):
    """Its function gets up to `flush_every` calls, at most `flush_interval` seconds after the first."""

    abstract = True
    typing = False
    flush_every: int = 10
    flush_interval: float = 30
    _batch_tracer = _Tracer

    @cached_property
    def _policy(self) -> Policy | None:
        batch = Batch(min(self.flush_every, MOST_BATCHED), self.flush_interval)
        self.flow = [batch, *rules_in(getattr(type(self), "flow", None))]
        return policy_of(self)
