import itertools
import pickle
import time

import pytest

from potatoq.events import Event
from potatoq.events.state import State, Task, Worker


def feed(state, kind, **fields):
    defaults = {"hostname": "w", "clock": state.event_count + 1, "local_received": time.time()}
    return state.event(Event(kind, defaults | fields))


@pytest.mark.parametrize("kinds", list(itertools.permutations(["sent", "received", "started", "succeeded"])))
def test_a_tasks_events_give_one_result_in_any_order(kinds):
    fields = {"sent": {"hostname": "client"}, "received": {"name": "add"}, "succeeded": {"result": "3"}}
    state = State()
    for kind in kinds:
        feed(state, f"task-{kind}", uuid="a", **fields.get(kind, {}))
    task = state.tasks["a"]
    assert (task.state, task.name, task.info(), task.client) == ("SUCCESS", "add", {"result": "3"}, "client")
    assert all([task.sent, task.received, task.started, task.succeeded, task.ready])
    assert (state.event_count, state.task_count, list(state.workers)) == (4, 1, ["w"])


def test_a_retry_starts_the_round_again():
    state = State()
    seen = [
        feed(state, f"task-{kind}", uuid="a")[0][0].state
        for kind in ("started", "retried", "received", "mine")
    ]
    assert seen == ["STARTED", "RETRY", "RECEIVED", "MINE"]


def test_workers_come_and_go():
    changes = []
    state = State(on_node_join=changes.append, on_node_leave=changes.append)
    (worker, created), subject = feed(state, "worker-online", freq=60, sw_ident="x")
    assert (created, subject, worker.alive, worker.sw_ident) == (True, "online", True, "x")
    feed(state, "worker-heartbeat", hostname="quiet", freq=2, timestamp=1, local_received=1)
    assert list(state.alive_workers()) == [Worker("w")]
    feed(state, "worker-offline")
    assert (worker.status_string, list(state.workers)) == ("OFFLINE", ["quiet"])
    assert [each.hostname for each in changes] == ["w", "quiet", "w"]


@pytest.fixture
def family():
    state = State()
    feed(state, "task-received", uuid="early", name="child", parent_id="top", root_id="top")
    feed(state, "task-received", uuid="top", name="parent", hostname="other")
    feed(state, "task-succeeded", uuid="late", name="child", parent_id="top")
    return state


@pytest.mark.parametrize("copy", [lambda state: state, lambda state: pickle.loads(pickle.dumps(state))])
def test_tasks_are_linked_and_listed(family, copy):
    state = copy(family)
    top, early = state.tasks["top"], state.tasks["early"]
    assert (early.parent, early.root, top.parent) == (top, top, None)
    assert sorted(top.as_dict()["children"]) == ["early", "late"]
    assert [uuid for uuid, _ in state.tasks_by_time()] == ["late", "top", "early"]
    assert [uuid for uuid, _ in state.tasks_by_type("child")] == ["late", "early"]
    assert [uuid for uuid, _ in state.tasks_by_worker("other")] == ["top"]
    assert set(state.tasks_by_type["child"]) == {Task("early"), Task("late")}
    assert state.task_types() == ["child", "parent"]


def test_clearing_keeps_unfinished_tasks_unless_told(family):
    family.clear()
    assert (sorted(family.tasks), family.event_count, len(family.workers)) == (["early", "top"], 0, 0)
    family.clear(ready=False)
    assert not family.tasks


def test_memory_is_bounded(app):
    state = app.events.State(max_tasks_in_memory=3)
    for number in range(100):
        feed(state, "task-received", uuid=str(number), name="a", parent_id=f"absent-{number}")
    assert list(pickle.loads(pickle.dumps(state)).tasks) == ["97", "98", "99"]
    assert len(state.tasks_by_type["a"]) == 3
