"""Rules with one name are one rule, so an app's tasks must agree on its size."""

from weakref import WeakSet

import pytest

from potatoq import Potatoq, Task, _state, shared_task
from potatoq.flow import Limit, Rate


def work(): ...


def one(declare, name="one", n=1, **options):
    return declare(name=name, flow=Limit(n, name="x"), **options)(work)


def five(declare, **options):
    return one(declare, "five", 5, **options)


@pytest.fixture(params=["new", "finalized"])
def app(request, monkeypatch):
    monkeypatch.setattr(_state, "_apps", WeakSet())
    monkeypatch.setattr(_state, "_on_app_finalizers", set())
    app = Potatoq("named")
    if request.param == "finalized":
        app.finalize()
    return app


@pytest.mark.parametrize("first", ["task", "shared_task"])
@pytest.mark.parametrize("second", ["task", "shared_task"])
def test_two_sizes_raise_where_the_second_is_declared(app, first, second):
    ways = {"task": app.task, "shared_task": shared_task}
    one(ways[first])
    with pytest.raises(ValueError, match="Task 'five': Limit x is 5 here, but 1 in the task 'one'"):
        five(ways[second])
    assert ("one" in app.tasks, "five" in app.tasks) == (True, False)


def test_rules_on_classes_count_too(app):
    class Five(Task):
        name, flow = "five", Limit(5, name="x")

    one(app.task)
    with pytest.raises(ValueError, match="Limit x"):
        app.task(name="based", base=Five)(work)
    with pytest.raises(ValueError, match="Limit x"):
        app.register_task(Five)


def test_only_sizes_that_differ_contradict(app):
    one(app.task)
    app.task(name="a", flow=[Limit(1, name="x"), Rate("5/m", name="x"), Limit(2)])(work)
    app.task(name="b", flow=[Rate("5/60s", name="x"), Limit(3)])(work)
    with pytest.raises(ValueError, match="Rate x is 5/s here, but 5/"):
        app.task(name="c", flow=Rate("5/s", name="x"))(work)


@pytest.mark.filterwarnings("ignore::potatoq.exceptions.DuplicateTaskNameWarning")
def test_a_task_does_not_contradict_its_earlier_self(app):
    one(app.task, shared=False)
    one(app.task, n=2, shared=False)
    app.register_task(type("Again", (Task,), {"name": "one", "flow": Limit(3, name="x")}))
    one(app.task, "three", 3, shared=False)
    for name in ("one", "three"):
        app.tasks.unregister(name)
    assert five(app.task).flow.n == 5


@pytest.mark.parametrize("is_finalized", [False, True])
def test_apps_are_separate(app, is_finalized):
    one(app.task)
    other = Potatoq("other")
    if is_finalized:
        other.finalize()
    five(other.task)
    assert ({"one", "five"} & set(app.tasks), {"one", "five"} & set(other.tasks)) == ({"one"}, {"five"})
