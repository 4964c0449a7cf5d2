"""A map over a task that has flow rules. Each item is a call of its own, so that the rules hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from potatoq.canvas import chords, groups, limits
from potatoq.canvas.base import LINKS, MEMBERSHIP, Signature, take
from potatoq.core.send.options import Options, given
from potatoq.core.workflow.failures import AS_ONE_TASK

if TYPE_CHECKING:
    from potatoq._protocols import Task

Calls = list[tuple[object, ...]]

REST = "rest_of_map"  # an argument of the step that takes one item's value, where they are sent in turn
_OF_THE_RESULT = ("task_id", "chain", *LINKS, *MEMBERSHIP)
_PASSED_ON = ("queue", "exchange", "routing_key", "priority", "serializer", "time_limit", "soft_time_limit")


def checked(task: Task, calls: Calls) -> Calls:
    """Raises TypeError, before any call is sent, if the task cannot take the arguments of one."""
    return list(task._checked(calls, {}))


def send(task: Task, calls: Calls, options: Options) -> Any:
    """The map's result, or None if nothing was sent, because a worker must take the items in turn."""
    if (workflow := _all_at_once(task, calls, options)) is None:
        return None
    sent = workflow.apply_async()
    return (
        task.app.AsyncResult(options.get("task_id") or sent.id)
        if isinstance(workflow, groups.group)
        else sent
    )


def replace(runner: Task, task: Task, calls: Calls, done: list[object]) -> Any:
    """Have the calls take the place of the running map. `done` holds the values of the items before them."""
    own = runner.signature_from_request(**runner.request._argument_options()).options
    options = take(own, *_PASSED_ON)
    if (workflow := _all_at_once(task, calls, options | take(own, *_OF_THE_RESULT))) is not None:
        return runner.on_replace(workflow)
    # With no store to gather the values in, each message carries them.
    limits.check_steps(len(calls))
    rest = {"task": task.signature(), "calls": calls[1:], "done": done}
    then = Signature("celery.accumulate", kwargs={REST: rest}, app=runner.app)
    then.set(**options, **take(own, "reply_to"))
    return runner.replace(task.signature(calls[0], immutable=True).set(**options) | then)


def _all_at_once(task: Task, calls: Calls, options: Options) -> Signature | None:
    """None if the values are needed, and no chord can gather them."""
    app, options = task.app, given(options)
    ending, has_chords = take(options, *_OF_THE_RESULT), chords.are_allowed(app)
    if not has_chords and (app.backend.is_enabled or any(map(ending.get, ("chain", *LINKS)))):
        return None
    header = groups.group([task.signature(args, immutable=True) for args in calls], app=app)
    body = Signature("celery.accumulate", kwargs={"index": 0, AS_ONE_TASK: True}, options=ending, app=app)
    return (chords.chord(header, body, app=app) if has_chords else header).set(**options)
