"""What each caller sees of a running batch, and what cancelling does to it."""

import pytest

from potatoq import Potatoq, chord
from potatoq.core.flow.posting import Posting
from potatoq.exceptions import TaskRevokedError
from potatoq.flow import Batch, Ordered
from potatoq.testing import Kit


@pytest.fixture
def app():
    return Potatoq("batches", set_as_current=False)


def states(results):
    return [each.app.AsyncResult(each.id).state for each in results]


@pytest.mark.parametrize(
    ("ending", "state"), [("returns", "SUCCESS"), ("raises", "FAILURE"), ("retries", "SUCCESS")]
)
def test_one_callers_cancel_ends_only_that_call(app, ending, state):
    stops = []

    @app.task(bind=True, flow=Batch(2, 1), shared=False)
    def batched(self, calls):
        sent[1].cancel()
        stops.append((self.should_stop, len(calls)))
        if ending == "raises":
            raise ValueError
        if ending == "retries" and not self.request.retries:
            raise self.retry(countdown=5)

    after = app.task(name="after", shared=False)(lambda value: value)
    with Kit(app) as kit:
        sent = [(batched.s() | after.s()).delay() for _ in range(2)]
        kit.drain(propagate=False)
        assert states([each.parent for each in sent]) == states(sent) == [state, "REVOKED"]
        assert kit.runs(batched)[1].state == "REVOKED"
        assert len(kit.sent(after)) == (state == "SUCCESS")
    assert stops == [(False, 2), (False, 1)][: 1 + (ending == "retries")]


@pytest.mark.parametrize("odd", ["limit as text", "limit that is no pair", "lost message"])
def test_one_odd_call_does_not_cost_the_others_their_batch(app, odd):
    @app.task(flow=Batch(3, 1), shared=False)
    def echo(calls):
        return [each.args[0] for each in calls]

    with Kit(app) as kit:
        with app.publisher.collect() as messages:
            sent = [echo.apply_async([number], time_limit=30) for number in range(3)]
        messages[0].message.headers["timelimit"] = 60 if odd == "limit that is no pair" else ["60", None]
        Posting(app.broker.queues, app.broker.flow).send(messages)
        if odd == "lost message":
            del app.broker.flow.rows[messages[0].call.message]
        kit.drain(propagate=False)
        assert states(sent[1:]) == ["SUCCESS", "SUCCESS"]


def test_a_batch_is_asked_to_stop_once_all_its_calls_are_cancelled(app):
    stops = []

    @app.task(bind=True, flow=Batch(2, 1), shared=False)
    def batched(self, calls):
        for each in sent:
            each.cancel()
            stops.append(self.should_stop)
        return ["half of the values"]

    with Kit(app) as kit:
        sent = [batched.delay(), batched.delay()]
        kit.drain()
        assert (stops, states(sent)) == ([False, True], ["REVOKED"] * 2)


@pytest.mark.parametrize("others", [[], [Ordered()]])
def test_revoking_the_first_call_of_a_batch_that_waits_to_retry_spares_the_rest(app, others):
    @app.task(bind=True, flow=[Batch(2, 1), *others], shared=False)
    def batched(self, calls):
        if not self.request.retries:
            raise self.retry(countdown=5)

    with Kit(app) as kit:
        sent = [batched.delay(), batched.delay()]
        kit.run()
        sent[0].revoke()
        kit.drain()
        assert states(sent) == ["REVOKED", "SUCCESS"]


def test_a_call_whose_workflow_is_cancelled_is_left_out(app):
    @app.task(flow=Batch(5, 1), shared=False)
    def count(calls):
        return [len(calls)] * len(calls)

    with Kit(app):
        whole = chord([count.s(), count.s()], app.signature("celery.accumulate")).delay()
        other = count.delay()
        app.AsyncResult(whole.id).cancel()
        assert other.get() == 1


def test_calls_show_that_their_batch_has_started_or_retries(app):
    seen = []

    @app.task(bind=True, flow=Batch(2, 1), track_started=True, shared=False)
    def batched(self, calls):
        seen.append(states(sent))
        if not self.request.retries:
            raise self.retry(exc=OSError("later"), countdown=5)

    with Kit(app) as kit:
        sent = [batched.delay(), batched.apply_async(ignore_result=True)]
        kit.run()
        assert (states(sent), repr(sent[0].info)) == (["RETRY", "PENDING"], "OSError('later')")
        kit.drain()
        assert (seen, states(sent)) == ([["STARTED", "PENDING"]] * 2, ["SUCCESS", "PENDING"])


TASKS = """
import asyncio
from potatoq.flow import Batch

@app.task(name="blocks", flow=Batch(2, 30), track_started=True)
def blocks(calls):
    record("started")
    while not os.path.exists(calls[0].args[0]):
        time.sleep(0.01)
    return ["done"] * len(calls)

@app.task(name="polls", bind=True, flow=Batch(2, 30), track_started=True)
async def polls(self, calls):
    while not self.should_stop:
        await asyncio.sleep(0.01)
"""


def test_a_batch_is_terminated_only_when_all_its_calls_are(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    project.worker()

    def terminate(result):
        assert project.app.control.terminate(result.id, reply=True, limit=1, timeout=30)

    first, second = project.module.blocks.delay_many([("open",)] * 2)
    project.wait_for_records(1)
    terminate(first)
    (project.folder / "open").touch()
    assert second.get(timeout=30) == "done"
    assert states([first]) == ["REVOKED"]

    sent = project.module.blocks.delay_many([("never",)] * 2)
    project.wait_for_records(2)
    for each in sent:
        terminate(each)
    for each in sent:
        with pytest.raises(TaskRevokedError, match="terminated"):
            each.get(timeout=30)

    sent = project.module.polls.delay_many([()] * 2)
    project.wait_until(lambda: states(sent) == ["STARTED"] * 2)
    for each in sent:
        each.cancel()
    project.wait_until(lambda: states(sent) == ["REVOKED"] * 2)
