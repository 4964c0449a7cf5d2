"""What a task sends when it ends: its callbacks and the next step of its chain, or its replacement."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from potatoq.canvas.base import Signature, as_list, as_signatures, maybe_signature
from potatoq.canvas.chains import _chain
from potatoq.canvas.composite import Composite
from potatoq.canvas.groups import group
from potatoq.core.current import following
from potatoq.core.send.options import Options, given, warn_of_option
from potatoq.exceptions import ImproperlyConfigured

if TYPE_CHECKING:
    from potatoq._protocols import App, Task
    from potatoq.core.run.request import Context


@following()
def send_followers(app: App, request: Context, result: object) -> None:
    """Send the task's callbacks, then the next step of its chain, each with `result`."""
    options: Options = {"parent_id": request.id, "root_id": request.root_id or request.id}
    if app.conf.task_inherit_parent_priority:
        options["priority"] = (request.delivery_info or {}).get("priority")

    callbacks = as_signatures(as_list(request.callbacks), app)
    if len(callbacks) > 1:
        singles = [callback for callback in callbacks if not isinstance(callback, group)]
        callbacks = [callback for callback in callbacks if isinstance(callback, group)]
        if singles:
            callbacks.append(group(singles, app=app))
    for callback in callbacks:
        callback.apply_async((result,), **options)

    # A message lists the steps of its chain in reverse, so the next one stands last.
    if steps := request.chain:
        maybe_signature(steps[-1], app).apply_async((result,), chain=steps[:-1], **options)


def prepare_replacement(task: Task, sig: object) -> Signature:
    """A workflow that runs `sig` and ends under the task's id, with its links, chord and chain."""
    app, request = task.app, task.request
    replacement: Signature = as_signatures([sig], app)[0].clone()
    if "chord" in replacement.options:
        raise ImproperlyConfigured("A signature replacing a task must not be part of a chord")
    if isinstance(replacement, _chain) and not replacement.tasks:
        raise ImproperlyConfigured("Cannot replace with an empty chain")
    if request.root_id and any(each not in (None, request.root_id) for each in _root_ids(replacement)):
        warn_of_option("'root_id' has no effect on a replacement, which keeps its task's root.")
    if isinstance(replacement, _chain):
        replacement = _chain(replacement.unchain_tasks(), app=app)

    # A group has no one result, and a frozen task keeps its own id: a last step gives either the task's id.
    last = replacement._last()
    if isinstance(last, group) or last.id not in {None, request.id}:
        replacement |= Signature("celery.accumulate", kwargs={"index": 0}, app=app)
    place = {"group_id": request.group, "group_index": request.group_index, "chord": request.chord}
    last = replacement._last().set(task_id=request.id, **given(place))

    # An eager task goes on to return the replacement's value, and follows its own links then.
    if not request.is_eager:
        for callback in as_list(request.callbacks):
            last.link(callback)
        for errback in as_list(request.errbacks):
            replacement.link_error(errback)

    rest = [step.clone() for step in as_signatures(reversed(request.chain or ()), app)]
    nesting = (request.replaced_task_nesting or 0) + 1
    for step in [*(replacement.tasks if isinstance(replacement, _chain) else [replacement]), *rest]:
        step.set(replaced_task_nesting=nesting)
    if rest:
        replacement = _chain([replacement, *rest], app=app)
    replacement.freeze(root_id=request.root_id)
    return replacement.set(**given({"root_id": request.root_id}), replaced_task_nesting=nesting)


def _root_ids(sig: Signature) -> Iterator[object]:
    yield (sig.get("options") or {}).get("root_id")
    for part in as_signatures(filter(None, sig._parts()), sig._app) if isinstance(sig, Composite) else ():
        yield from _root_ids(part)
