"""The built-in commands about revoked tasks."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from potatoq import platforms, states
from potatoq.core.control import revoking
from potatoq.core.flow.deliveries import is_granted
from potatoq.worker.control._panel import CommandState, Reply, control_command, inspect_command, ok

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.core.run.calls import Call

logger = logging.getLogger("celery.worker.control")

IDS = "[id1 [id2 [... [idN]]]]"
_MOST_REVOKED_IN_CELERY = 50_000


@control_command(variadic="task_id", signature=IDS)
def revoke(
    state: CommandState, task_id: object, terminate: bool = False, signal: object = None, **_: object
) -> Reply:
    """Keep tasks from starting."""
    ids = revoking.task_ids(task_id)
    _remember(state, ids)
    running = {each: call for call in state.node.running() for each in (call.id, *_members(call))}
    ended = [each for each in ids if each in running]
    if terminate:
        # A call in a batch is cancelled instead, and the batch is signalled only once nobody waits for it.
        if batched := [each for each in ended if each != running[each].id]:
            _remember(state, [f"{revoking.CANCEL_PREFIX}{each}" for each in batched])
        is_revoked, calls = state.node.is_revoked, dict.fromkeys(running[each] for each in ended)
        _terminate(
            state,
            [each for each in calls if is_revoked(each.id) or all(map(is_revoked, _members(each)))],
            signal,
        )
    _mark_waiting_as_revoked(state.app, [each for each in ids if each not in running])
    if terminate:
        return ok(f"terminate: {', '.join(ended) or 'tasks unknown'}")
    logger.info("Tasks flagged as revoked: %s", ", ".join(ids))
    return ok(f"tasks {set(ids)} flagged as revoked")


@control_command(args=[("signal", str)], variadic="task_id", signature=f"<signal> {IDS}")
def terminate(state: CommandState, signal: object, task_id: object, **_: object) -> Reply:
    """Revoke tasks, and signal the processes that are running them."""
    return revoke(state, task_id, terminate=True, signal=signal)


@control_command(variadic="headers", signature="[key1=value1 [key2=value2 [... [keyN=valueN]]]]")
def revoke_by_stamped_headers(
    state: CommandState,
    headers: Mapping[str, object] | list[str],
    terminate: bool = False,
    signal: object = None,
    **_: object,
) -> Reply:
    """Keep tasks that bear any of these stamps from starting."""
    stamps = revoking.parse_stamps(headers)
    keys = revoking.stamp_keys(stamps)
    _remember(state, keys)
    if not terminate:
        return ok(f"headers {stamps} flagged as revoked, but not terminated")
    ended = [
        call
        for call in state.node.running()
        if isinstance(call.stamps, dict) and not set(keys).isdisjoint(revoking.stamp_keys(call.stamps))
    ]
    _terminate(state, ended, signal)
    return ok(f"headers {stamps} {'revoked' if ended else 'were not terminated'}")


@inspect_command(alias="dump_revoked")
def revoked(state: CommandState, **_: object) -> list[str]:
    """The ids of revoked tasks."""
    return revoking.revoked_ids(state.app.broker)


@inspect_command(visible=False)
def hello(
    state: CommandState, from_node: str, revoked: list[str] | None = None, **_: object
) -> dict[str, object] | None:
    """Swap revoked ids with a worker that is starting."""
    if from_node == state.hostname:
        return None
    learn(state.app, revoked)
    newest = revoking.revoked_ids(state.app.broker)[-_MOST_REVOKED_IN_CELERY:]
    return {"revoked": newest, "clock": state.app.events.clock.forward()}


def learn(app: Celery, ids: Iterable[str] | None) -> None:
    """Take in another worker's revoked ids, without prolonging those that are known."""
    if ids:
        known = set(revoking.revoked_ids(app.broker))
        revoking.remember(
            app.broker, [str(each) for each in ids if each not in known], app.conf.task_revoke_expires
        )


def _remember(state: CommandState, keys: list[str]) -> None:
    state.node.revoke(keys)
    revoking.remember(state.app.broker, keys, state.app.conf.task_revoke_expires)


def _members(call: Call) -> Sequence[str]:
    """The ids of the calls that a batch stands for."""
    return call.delivery.receipt.members if is_granted(call.delivery) else ()


def _terminate(state: CommandState, calls: list[Call], signal: object) -> None:
    name = str(signal or "TERM").strip().upper()
    signum = int(name) if name.isdecimal() else platforms.signals.signum(name)
    for call in calls:
        logger.info("Terminating %s (%s)", call.id, int(signum))
    if calls:
        state.node.terminate(calls, int(signum))


def _mark_waiting_as_revoked(app: Celery, ids: Iterable[str]) -> None:
    """So that whoever waits for one need not wait until its message is reached."""
    if not app.backend.is_readable:  # rpc:// needs the task's message
        return
    try:
        for task_id in ids:
            if app.backend.get_task_meta(task_id, cache=False)["status"] in (states.PENDING, states.RETRY):
                app.backend.mark_as_revoked(task_id, "revoked")
    except Exception as error:  # the task is still stored as revoked when its turn comes
        logger.warning("Could not store the state of revoked tasks: %r", error)
