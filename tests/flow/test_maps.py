"""`map`, `starmap` and `chunks` keep to their task's rules."""

import pytest

from potatoq import Potatoq, chord
from potatoq.flow import Batch, Limit, Ordered, Rate
from potatoq.testing import Kit


@pytest.fixture
def app():
    return Potatoq("maps", set_as_current=False)


def declare(app, flow, **options):
    @app.task(name="halve", flow=flow, shared=False, **options)
    def halve(number):
        if number % 2:
            raise ValueError(number)
        return number // 2

    @app.task(name="echo", shared=False)
    def echo(value):
        return value

    return halve, echo


def by_a_stranger(app, workflow, **options):
    """As a Celery producer sends a map, or a process that lacks the task."""
    return app.send_task(workflow.task, (), {**workflow.kwargs, "it": list(workflow.kwargs["it"])}, **options)


senders = pytest.mark.parametrize("send", [lambda app, sig, **given: sig.apply_async(**given), by_a_stranger])


@senders
def test_a_rate_holds_for_the_items(app, send):
    halve, _ = declare(app, [Limit(1), Rate("1/m")])
    with Kit(app) as kit:
        first, second = send(app, halve.map([2, 4])), send(app, halve.starmap([(6,), (8,)]))
        kit.run()
        assert len(kit.runs(halve)) == 1
        assert (first.get(), second.get()) == ([1, 2], [3, 4])


def test_chunks_keep_their_shape_and_their_order(app):
    halve, echo = declare(app, Ordered())
    with Kit(app) as kit:
        chunks = halve.chunks([(each,) for each in range(0, 10, 2)], 2)
        result, _ = chunks.delay(), halve.delay(10)
        assert result.get() == [[0, 1], [2, 3], [4]]
        kit.run()
        assert [run.result for run in kit.runs(halve)] == [0, 1, 2, 3, 4, 5]
        assert (chunks | echo.s()).delay().get() == [[0, 1], [2, 3], [4]]


def test_a_map_is_a_step_like_any_other(app):
    halve, echo = declare(app, Limit(1), ignore_result=True)
    with Kit(app):
        assert (echo.s(0) | halve.map([2, 4]) | echo.s()).delay().get() == [1, 2]
        assert chord([halve.map([2]), halve.map([]), echo.s(3)], echo.s()).delay().get() == [[1], [], 3]
        assert halve.map([2]).apply_async(task_id="mine").id == "mine"
        assert app.AsyncResult("mine").get() == [1]


@senders
def test_a_map_fails_with_its_items_own_error(app, send):
    halve, _ = declare(app, Limit(1))
    errors = []
    note = app.task(name="note", shared=False)(lambda request, error, traceback: errors.append(repr(error)))
    with Kit(app) as kit:
        result = send(app, halve.map([2, 3]), link_error=note.s())
        kit.drain(propagate=False)
        assert [repr(result.result), *errors] == ["ValueError(3)"] * 2


@senders
def test_the_calls_go_where_the_map_was_sent(app, send):
    halve, _ = declare(app, Limit(1))
    with Kit(app) as kit:
        assert send(app, halve.map([2, 4]), queue="maps", priority=3).get() == [1, 2]
        assert {(call.queue, call.priority) for call in kit.sent()} == {("maps", 3)}
        assert len(kit.sent(halve)) == 2


@pytest.mark.parametrize("item", [4, (4, 4)])
def test_a_bad_item_fails_the_map_and_not_the_step_before(app, item):
    halve, echo = declare(app, Limit(1))
    with Kit(app) as kit:
        result = (echo.s(0) | halve.starmap([(2,), item])).delay()
        kit.drain(propagate=False)
        assert (result.parent.state, type(result.result), kit.sent(halve)) == ("SUCCESS", TypeError, [])


def test_a_map_ends_on_its_tasks_route(app):
    app.conf.task_routes = {"halve": {"queue": "halves"}}
    halve, _ = declare(app, Limit(1))
    with Kit(app) as kit:
        assert halve.map([2, 4]).delay().get() == [1, 2]
        assert {call.queue for call in kit.sent()} == {"halves"}


def test_a_batch_gathers_the_items(app):
    @app.task(flow=Batch(10, 1), shared=False)
    def sized(calls):
        return [[call.args[0], len(calls)] for call in calls]

    with Kit(app):
        assert sized.map("ab").delay().get() == [["a", 2], ["b", 2]]
    app.conf.task_always_eager = True
    assert sized.map("ab").delay().get() == sized.map("ab")() == [["a", 1], ["b", 1]]
    assert sized.chunks([("a",), ("b",)], 1).delay().get() == [[["a", 1]], [["b", 1]]]


def test_a_task_with_no_rules_is_mapped_in_one_message(app):
    halve, _ = declare(app, None)
    with Kit(app) as kit:
        assert halve.map([2, 4]).delay().get() == [1, 2]
        assert [call.task for call in kit.sent()] == ["celery.map"]


TASKS = """
from potatoq.flow import Batch

@app.task(name="halve", flow=Batch(3, 0.1))
def halve(calls):
    record("batch", len(calls))
    return [ValueError(call.args[0]) if call.args[0] % 2 else call.args[0] // 2 for call in calls]

@app.task(name="note")
def note(value):
    record("note", value)
"""


def test_with_no_result_store(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS, result_backend="disabled")
    tasks = project.module
    assert not project.app.backend.is_enabled
    tasks.halve.chunks([(2,), (4,), (6,)], 2).delay()
    project.worker()
    project.wait_for_records(1)
    by_a_stranger(project.app, tasks.halve.map([2, 4, 6]))
    project.wait_for_records(2)
    (tasks.halve.map([2, 4]) | tasks.note.s()).delay()
    project.wait_for_records(5)
    assert project.records() == [["batch", 3], ["batch", 3], ["batch", 1], ["batch", 1], ["note", [1, 2]]]


def test_with_rpc_results(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS, result_backend="rpc://")
    project.worker()
    assert project.module.halve.map([2, 4, 6]).delay().get(timeout=20) == [1, 2, 3]
    with pytest.raises(ValueError, match="3"):
        project.module.halve.map([2, 3, 4]).delay().get(timeout=20)
