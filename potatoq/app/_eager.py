"""Running a task in its caller."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from potatoq._state import get_current_task
from potatoq.app.trace import tracer_for, wrapped_run
from potatoq.core.current import following, is_following
from potatoq.core.errors import raise_if_soft_limit
from potatoq.core.run.ports import Args, Kwargs
from potatoq.core.run.request import Context
from potatoq.core.run.stack import current_call
from potatoq.core.send.compose import Draft
from potatoq.core.send.options import check_send_options
from potatoq.core.wire import serializers
from potatoq.core.wire.task import check_id
from potatoq.exceptions import Retry
from potatoq.result import EagerResult, HeldResult, denied_join_result
from potatoq.utils import uuid
from potatoq.utils.functional import maybe_list
from potatoq.utils.nodenames import gethostname

if TYPE_CHECKING:
    from potatoq.app.task import Task

_MOST_TRIES = 1000  # Celery, which recurses, runs out of stack at about 500

# What a request shows of its options. A workflow that runs eagerly does the work of `chain` and `chord`.
_SHOWN_HEADERS = (
    *("shadow", "eta", "expires", "group", "group_index", "root_id", "parent_id", "argsrepr", "kwargsrepr"),
    "replaced_task_nesting",
)


def apply_as_if_sent(
    task: Task, args: Args | None, kwargs: Kwargs | None, options: dict[str, Any]
) -> EagerResult:
    """Arguments pass through the serializer, so that tests meet the errors that production would."""
    args, kwargs = serializers.round_trip([args, kwargs], task._serializer_for(options))
    if compression := options.get("compression"):
        serializers.compress(b"", compression)  # an unknown one is an error
    if task._policy and not is_following.get():  # and so is a key that cannot be read
        task._policy.call({"id": ""}, (args or (), kwargs or {}), {}, "", 0)

    def run(options: dict[str, Any]) -> EagerResult:
        with denied_join_result():
            return task.apply(args, kwargs, **options)

    return run(options) if options.get("on_commit") is None else HeldResult(run, options)


def apply(
    task: Task, args: Args | None, kwargs: Kwargs | None, throw: bool | None, options: dict[str, Any]
) -> EagerResult:
    app = task.app
    throw = app.conf.task_eager_propagates if throw is None else throw
    for _ in range(_MOST_TRIES):
        request = _request(task, args or (), kwargs or {}, options)
        with app.lifespans.kept_open(), following(False):
            outcome = wrapped_run(task, tracer_for(task, eager=True, propagate=throw))(request)
        value = outcome.value
        if outcome.einfo and _is_in_worker():  # a soft limit here is that of the calling task
            raise_if_soft_limit(value.exc or value if isinstance(value, Retry) else value)
        if not isinstance(value, Retry) or value.sig is None:
            traceback = outcome.einfo.traceback if outcome.einfo else None
            return EagerResult(request.id, value, outcome.state, traceback=traceback, name=task.name)
        args, kwargs, options = value.sig.args, value.sig.kwargs, value.sig.options
    raise RuntimeError(
        f"Task {task.name!r} still asks to run again after {_MOST_TRIES:,} tries. An eager call does not "
        "wait between tries, so test this task with potatoq.testing.Kit, which has a clock."
    ) from value


def _is_in_worker() -> bool:
    call = current_call.get()
    while call is not None and (call[1].is_eager or call[1].called_directly):
        call = call[2]
    return call is not None


def _request(task: Task, args: Args, kwargs: Kwargs, options: dict[str, Any]) -> Context:
    get = options.get
    task_id = get("task_id") or uuid()
    check_id(str(task_id))
    options = {name: value for name, value in options.items() if name not in ("logfile", "loglevel")}
    check_send_options(options, task)
    draft = Draft(task.name, options | {"headers": None}, {}, (0, 0, 0), task.app.now)
    parent = get_current_task()
    parent_id = parent.request.id if parent else None
    hard, soft = get("time_limit") or task.time_limit, get("soft_time_limit") or task.soft_time_limit
    request = Context(
        id=task_id,
        task=task.name,
        args=args,
        kwargs=kwargs,
        parent_id=parent_id,
        root_id=(parent and parent.request.root_id) or task_id,
        retries=get("retries") or 0,
        is_eager=True,
        called_directly=False,
        logfile=get("logfile"),
        loglevel=get("loglevel") or 0,
        hostname=gethostname(),
        callbacks=maybe_list(get("link")),
        errbacks=maybe_list(get("link_error")),
        timelimit=[hard, soft] if hard or soft else None,
        ignore_result=get("ignore_result", task.ignore_result),
        headers={},
        delivery_info={"is_eager": True} | {key: get(key) for key in ("exchange", "routing_key", "priority")},
    )
    request.headers = get("headers")
    shown = {name: draft.headers[name] for name in _SHOWN_HEADERS}
    request.update({name: value for name, value in shown.items() if value not in (None, request.get(name))})
    if draft.properties:
        request.properties = draft.properties
    if stamped := get("stamped_headers"):
        request.update(stamped_headers=stamped, stamps={name: maybe_list(get(name, [])) for name in stamped})
    return request
