"""The tasks that every app has. Messages from Celery may name any of them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from potatoq import canvas
from potatoq.exceptions import ChordError
from potatoq.result import allow_join_result, result_from_tuple
from potatoq.result.joining import leaves
from potatoq.utils.coroutines import finished

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.app.task import Task

logger = logging.getLogger("celery.app.builtins")


def backend_cleanup(self: Task) -> None:
    """Delete expired results."""
    self.app.backend.cleanup()


def accumulate(self: Task, *args: Any, **kwargs: Any) -> Any:
    """Return the arguments, or the one at `index`. It gives a group's results one id."""
    index = kwargs.get("index")
    return args if index is None else args[index]


def xmap(self: Task, task: Any, it: Any) -> list[Any]:
    call = canvas.maybe_signature(task, self.app).type
    return [finished(call(item)) for item in it]


def xstarmap(self: Task, task: Any, it: Any) -> list[Any]:
    call = canvas.maybe_signature(task, self.app).type
    return [finished(call(*item)) for item in it]


def chunks(self: Task, task: Any, it: Any, n: int) -> Any:
    return canvas.chunks.apply_chunks(task, it, n, app=self.app)


def group(
    self: Task, tasks: Any, result: Any, group_id: str, partial_args: Any, add_to_parent: bool = True
) -> Any:
    with self.app.bulk():
        for member in tasks:
            canvas.maybe_signature(member, self.app).apply_async(
                partial_args, group_id=group_id, add_to_parent=False
            )
    result = result_from_tuple(result, self.app)
    return self.add_trail(result) if add_to_parent else result


def chain(self: Task, *args: Any, **kwargs: Any) -> None:
    raise NotImplementedError("chain is not a real task")


def chord(self: Task, header: Any, body: Any, partial_args: Any = (), **options: Any) -> Any:
    options.pop("eager", None)
    return canvas.chord(header, body, app=self.app).apply_async(partial_args, **options)


def unlock_chord(
    self: Task,
    group_id: str,
    callback: Any,
    interval: float | None = None,
    max_retries: int | None = None,
    result: Any = None,
    **kwargs: Any,
) -> None:
    """Send a chord's body once its header is done, for backends that cannot count."""
    app = self.app
    body = canvas.maybe_signature(callback, app)
    header = app.GroupResult(group_id, [result_from_tuple(each, app) for each in result or ()])
    again: dict[str, Any] = {
        "countdown": app.conf.result_chord_retry_interval if interval is None else interval,
        "max_retries": max_retries,
    }
    try:
        ready = header.ready()
    except Exception as error:
        raise self.retry(exc=error, **again) from error
    if not ready:
        raise self.retry(**again)
    try:
        with allow_join_result():
            values = header.join(timeout=app.conf.result_chord_join_timeout, propagate=True)
        with app.publisher.patiently():
            body.delay(values)
    except Exception as error:
        logger.exception("Chord %r raised: %r", group_id, error)
        culprit = next((member for member in leaves([header]) if not member.successful()), None)
        reason = (
            f"Callback error: {error!r}" if culprit is None else f"Dependency {culprit.id} raised {error!r}"
        )
        failure = ChordError(reason)
        failure.__cause__ = error
        app.backend.chord_error_from_stack(body, failure)


_TASKS: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "celery.backend_cleanup": (backend_cleanup, {}),
    "celery.accumulate": (accumulate, {}),
    "celery.map": (xmap, {}),
    "celery.starmap": (xstarmap, {}),
    "celery.chunks": (chunks, {}),
    "celery.group": (group, {}),
    "celery.chain": (chain, {}),
    "celery.chord": (chord, {"ignore_result": False}),
    "celery.chord_unlock": (
        unlock_chord,
        {"max_retries": None, "default_retry_delay": 1, "ignore_result": True},
    ),
}


def register(app: Celery) -> None:
    for name, (function, options) in _TASKS.items():
        app.task(function, name=name, bind=True, shared=False, lazy=False, typing=False, **options)
