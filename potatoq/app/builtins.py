"""The tasks that every app has. Messages from Celery may name any of them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from potatoq import canvas
from potatoq.canvas import ruled_maps
from potatoq.core.support.coroutines import finished
from potatoq.result import result_from_tuple

if TYPE_CHECKING:
    from potatoq._protocols import App, Task
    from potatoq.canvas.base import Args
    from potatoq.core.workflow.ports import Reference, Sig

logger = logging.getLogger("celery.app.builtins")


def backend_cleanup(self: Task) -> None:
    """Delete expired results."""
    self.app.backend.cleanup()


def accumulate(self: Task, *args: object, index: int | None = None, **kwargs: Any) -> object:
    """Return the arguments, or the one at `index`. It gives a group's results one id."""
    if rest := kwargs.get(ruled_maps.REST):
        task = canvas.maybe_signature(rest["task"], self.app).type
        return _map_with_rules(self, task, rest["calls"], [*rest["done"], *args])
    return args if index is None else args[index]


def xmap(self: Task, task: Sig, it: Iterable[object]) -> object:
    call = canvas.maybe_signature(task, self.app).type
    if call._policy:
        return _map_with_rules(self, call, canvas.xmap.calls_for(it), [])
    return [finished(call(item)) for item in it]


def xstarmap(self: Task, task: Sig, it: Iterable[Iterable[object]]) -> object:
    call = canvas.maybe_signature(task, self.app).type
    if call._policy:
        return _map_with_rules(self, call, canvas.xstarmap.calls_for(it), [])
    return [finished(call(*item)) for item in it]


def _map_with_rules(self: Task, task: Task, calls: ruled_maps.Calls, done: list[object]) -> object:
    if calls and not (self.request.is_eager or self.request.called_directly):
        return ruled_maps.replace(self, task, ruled_maps.checked(task, calls), done)
    # Unlike a plain call, `apply` gives a `Batch` task its list.
    return done + [task.signature(args).apply().get(disable_sync_subtasks=False) for args in calls]


def chunks(self: Task, task: Sig, it: Iterable[object], n: int) -> object:
    return canvas.chunks.apply_chunks(task, it, n, app=self.app)


def group(
    self: Task,
    tasks: Iterable[Sig],
    result: Reference,
    group_id: str,
    partial_args: Args,
    add_to_parent: bool = True,
) -> object:
    with self.app.bulk():
        for member in tasks:
            canvas.maybe_signature(member, self.app).apply_async(
                partial_args, group_id=group_id, add_to_parent=False
            )
    restored = result_from_tuple(result, self.app)
    return self.add_trail(restored) if add_to_parent else restored


def chain(self: Task, *args: object, **kwargs: object) -> None:
    raise NotImplementedError("chain is not a real task")


def chord(self: Task, header: object, body: Sig, partial_args: Args = (), **options: Any) -> object:
    options.pop("eager", None)
    return canvas.chord(header, body, app=self.app).apply_async(partial_args, **options)


def unlock_chord(
    self: Task,
    group_id: str,
    callback: Sig,
    interval: float | None = None,
    max_retries: int | None = None,
    result: Sequence[Reference] | None = None,
    progress: tuple[int, float] | None = None,
    **kwargs: object,
) -> None:
    """Send a chord's body once its header is done, for backends that cannot count.

    `progress` is how many members had ended at the last look, and since when.
    """
    from potatoq.core.workflow.headers import overdue_error
    from potatoq.core.workflow.polled import PolledChord, Progress

    chord = PolledChord(self.app.backend, group_id, result or ())
    again: dict[str, Any] = {
        "countdown": self.app.conf.result_chord_retry_interval if interval is None else interval,
        "max_retries": max_retries,
    }
    try:
        progress = chord.look(Progress(*progress) if progress else None)
    except Exception as error:
        raise self.retry(exc=error, **again) from error
    if chord.is_complete:
        return chord.send_body(callback)
    if chord.is_overdue:
        raise overdue_error(group_id, self.app.backend.chord_expires)
    raise self.retry(kwargs={**self.request.kwargs, "progress": tuple(progress)}, **again)


def _after_unlock_fails(
    self: Task, exc: Exception, task_id: str, args: Any, kwargs: Any, einfo: object
) -> None:
    """Fail the chord once its polling task has given up or died, since nothing else would end it."""
    from potatoq.core.workflow.headers import as_chord_error
    from potatoq.core.workflow.polled import PolledChord

    call = dict(zip(("group_id", "callback"), args, strict=False)) | kwargs
    chord = PolledChord(self.app.backend, call["group_id"], call.get("result") or ())
    chord.fail(call["callback"], as_chord_error(exc, f"Stopped waiting for chord {call['group_id']}"))


_TASKS: dict[str, tuple[Callable[..., object], dict[str, object]]] = {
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
        {
            "max_retries": None,
            "default_retry_delay": 1,
            "ignore_result": True,
            "on_failure": _after_unlock_fails,
        },
    ),
}


def register(app: App) -> None:
    for name, (function, options) in _TASKS.items():
        app.task(function, name=name, bind=True, shared=False, lazy=False, typing=False, **options)
