"""Running a task in its caller."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from potatoq._state import get_current_task
from potatoq.app.context import Context
from potatoq.app.instrumented import runner_for
from potatoq.app.trace import Tracer
from potatoq.exceptions import Retry
from potatoq.protocol import serializers
from potatoq.result import EagerResult, denied_join_result
from potatoq.utils import uuid
from potatoq.utils.functional import maybe_list
from potatoq.utils.nodenames import gethostname

if TYPE_CHECKING:
    from potatoq.app.task import Task


def apply_as_if_sent(task: Task, args: Any, kwargs: Any, options: dict[str, Any]) -> EagerResult:
    """Arguments pass through the serializer, so that tests meet the errors that production would."""
    encode = serializers.encoder(
        options.get("serializer") or task.serializer or task.app.conf.task_serializer
    )
    content_type, encoding, data = encode([args, kwargs])
    args, kwargs = serializers.Decoder([content_type]).decode(data, content_type, encoding)
    with denied_join_result():
        return task.apply(args, kwargs, **options)


def apply(task: Task, args: Any, kwargs: Any, throw: bool | None, options: dict[str, Any]) -> EagerResult:
    app = task.app
    throw = app.conf.task_eager_propagates if throw is None else throw
    while True:
        request = _request(task, args or (), kwargs or {}, options)
        outcome = runner_for(Tracer(task, eager=True, propagate=throw))(request)
        value = outcome.value
        if not isinstance(value, Retry) or value.sig is None:
            traceback = outcome.einfo.traceback if outcome.einfo else None
            return EagerResult(request.id, value, outcome.state, traceback=traceback, name=task.name)
        args, kwargs, options = value.sig.args, value.sig.kwargs, value.sig.options


def _request(task: Task, args: Any, kwargs: dict[str, Any], options: dict[str, Any]) -> Context:
    get = options.get
    task_id = get("task_id") or uuid()
    parent = get_current_task()
    parent_id = parent.request.id if parent else None
    hard, soft = task.time_limit, task.soft_time_limit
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
    if stamped := get("stamped_headers"):
        request.update(stamped_headers=stamped, stamps={name: maybe_list(get(name, [])) for name in stamped})
    return request
