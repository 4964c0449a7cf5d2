"""What a failure means for the rest of a workflow: errbacks to call, and tasks that now never run."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable, Iterator, Mapping
from traceback import format_exception

from potatoq.core.states import FAILURE
from potatoq.core.support.functions import arity_greater, maybe_list, signature_of
from potatoq.core.workflow import polled
from potatoq.core.workflow.ports import App, Backend, Request, Sig

logger = logging.getLogger("celery.backends.base")

AS_ONE_TASK = "as_one_task"  # an argument of a chord's body that stands for one task, and fails as one does


def call_errbacks(app: App, request: Request, exc: BaseException, traceback: object) -> None:
    """Call here each errback that takes (request, exc, traceback). Send the others the task's id."""
    lineage: dict[str, object] = {"parent_id": request.id, "root_id": request.root_id or request.id}
    route = request.delivery_info or {}
    if (settings := app.settings).inherits_priority:
        lineage["priority"] = route.get("priority")
    eager = settings.is_eager or route.get("is_eager")
    for errback in maybe_list(request.errbacks) or ():
        try:
            call = app.signature(errback)
            if _takes_the_error(app, errback):
                call.call_to_end(request, exc, traceback)
            else:
                (call.apply if eager else call.apply_async)((request.id,), **lineage)
        except Exception:
            if eager:
                raise
            logger.exception("An errback of task %s raised", request.id)


def _takes_the_error(app: App, errback: Sig) -> bool:
    run = None if errback.get("subtask_type") else app.function_of(errback["task"])
    if run is None or not inspect.ismethod(run):
        return run is not None and arity_greater(run, 1)
    # Celery sends a bound task the id whatever it takes, so that holds here wherever it can work.
    arguments = (*(() if errback.get("immutable") else ("id",)), *(errback.get("args") or ()))
    try:
        signature_of(run).bind(*arguments, **(errback.get("kwargs") or {}))
    except TypeError:
        return True
    return False


def abandon(
    backend: Backend, steps: Iterable[Sig], exc: BaseException, traceback: object, state: str, store: bool
) -> None:
    """Give the outcome to every task of these steps, and count each in the chord that waits for it."""
    for step, is_awaited in _tasks_within(steps):
        request = _request_for(backend.workflow_app, step)
        is_polled = request.chord and not backend.counts_chords
        if request.id and request.chord and is_awaited:
            polled.keep_outcome(backend, request.id, exc, state)
        if request.id and (store or is_polled or not _ignores_result(backend.workflow_app, step)):
            backend.store_result(request.id, exc, state, traceback=traceback, request=request)
        if request.id and request.chord and is_awaited:
            backend.on_chord_part_return(request, state, exc)


def abandon_body(backend: Backend, body: Sig, error: BaseException) -> None:
    """Call the errbacks of a chord's body, and fail it and all that would have followed it."""
    error = call_body_errbacks(backend, body, error)
    abandon(backend, [body], error, "".join(format_exception(error)), FAILURE, store=True)


def call_body_errbacks(
    backend: Backend, body: Sig, error: BaseException, is_eager: bool = False
) -> BaseException:
    """Call the errbacks of a chord's body, and return the error that they got.

    As in Celery, a group's members each fail with the header's own error.
    """
    starts = [body]
    if body.get("task") == "celery.accumulate" and (body.get("kwargs") or {}).get(AS_ONE_TASK):
        error = error.__cause__ or error
    if body.get("subtask_type") == "group":
        starts, error = list(body["kwargs"]["tasks"]), error.__cause__ or error
        starts.append({**body, "kwargs": {"tasks": []}})  # for the errbacks of the group as a whole
    for start in starts:
        request = _request_for(backend.workflow_app, start)
        if is_eager:
            request.delivery_info = {"is_eager": True}
        backend._call_task_errbacks(request, error, None)
    return error


def _ignores_result(app: App, step: Sig) -> bool:
    return bool((step.get("options") or {}).get("ignore_result", app.ignores_result(step["task"])))


def _tasks_within(steps: Iterable[Sig], is_awaited: bool = True) -> Iterator[tuple[Sig, bool]]:
    """Nothing awaits the header of a chord that never started."""
    for step in steps:
        kind, parts = step.get("subtask_type"), step.get("kwargs") or {}
        if kind == "chord":
            header = parts["header"]
            yield from _tasks_within([header] if isinstance(header, dict) else header, False)
            yield from _tasks_within([parts["body"]] if parts.get("body") else (), is_awaited)
        elif kind in ("chain", "group"):
            yield from _tasks_within(parts["tasks"], is_awaited)
        else:
            yield step, is_awaited
        yield from _tasks_within((step.get("options") or {}).get("chain") or (), is_awaited)


def _request_for(app: App, step: Sig) -> Request:
    """The request that a signature's task would have had."""
    options = step.get("options") or {}
    return app.request(
        id=options.get("task_id"),
        correlation_id=options.get("task_id"),
        task=step.get("task"),
        args=step.get("args"),
        kwargs=step.get("kwargs"),
        group=options.get("group_id"),
        errbacks=_first_errbacks(step),
        delivery_info={},
        **{name: options.get(name) for name in ("chord", "group_index", "root_id", "parent_id", "reply_to")},
    )


def _first_errbacks(step: Sig) -> list[Sig]:
    """The errbacks of whatever in a signature would have started first, each once."""
    found = list(maybe_list((step.get("options") or {}).get("link_error")) or ())
    kind, parts = step.get("subtask_type"), step.get("kwargs") or {}
    inner = []
    if kind in ("chain", "group"):
        inner = list(parts["tasks"])[: 1 if kind == "chain" else None]
    elif kind == "chord" and parts.get("body"):
        inner = [parts["body"]]
        inner.append({"options": {"link_error": _shared_errbacks(parts["header"])}})
    for member in inner:
        found += [errback for errback in _first_errbacks(member) if errback not in found]
    return found


def _shared_errbacks(header: Sig | Iterable[Sig]) -> list[Sig]:
    """Those of a header as a whole, but not the copies that `task_allow_error_cb_on_chord_header` makes."""
    members = header["kwargs"]["tasks"] if isinstance(header, Mapping) else header
    first, *others = [_first_errbacks(member) for member in members] or [[]]
    shared = [errback for errback in first if all(errback in each for each in others)]
    return [errback for errback in shared if not (errback.get("options") or {}).get("immutable")]
