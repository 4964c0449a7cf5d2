"""Add-ons such as Sentry's wrap `trace.build_tracer`. Tasks go through it only once one has."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from potatoq.app.context import Context

if TYPE_CHECKING:
    from potatoq.app.task import Task
    from potatoq.app.trace import Outcome, Tracer


class _Fields(dict[str, Any]):
    """A request as the dict that wrappers expect."""

    context: Context


def build_tracer(
    name: str,
    task: Task,
    *,
    eager: bool = False,
    propagate: bool = False,
    tracer: Tracer | None = None,
    **_: Any,
) -> Callable[..., Outcome]:
    """A function `(task_id, args, kwargs, request)` that runs the task and records how it ended."""
    from potatoq.app.trace import Tracer

    run = (tracer or Tracer(task, eager=eager, propagate=propagate)).run

    def trace_task(uuid: str, args: Any, kwargs: Any, request: dict[str, Any] | None = None) -> Outcome:
        context = request.context if isinstance(request, _Fields) else Context(called_directly=False)
        vars(context).update(request or {}, id=uuid, args=args, kwargs=kwargs)
        return run(context)

    return trace_task


def runner_for(tracer: Tracer) -> Callable[[Context], Outcome]:
    build = sys.modules["potatoq.app.trace"].build_tracer
    if build is build_tracer:
        return tracer.run
    task = tracer.task
    trace_task: Callable[..., Outcome] = build(
        task.name, task, app=task.app, eager=tracer.eager, tracer=tracer
    )

    def run(request: Context) -> Outcome:
        fields = _Fields(vars(request), headers=request.headers)
        fields.context = request
        return trace_task(request.id, request.args, request.kwargs, fields)

    return run
