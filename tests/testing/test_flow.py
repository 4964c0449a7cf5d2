from datetime import datetime

import pytest

from potatoq import Celery
from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique
from potatoq.testing import Kit


@pytest.fixture
def ruled(task):
    def make(rule):
        @task(flow=rule, bind=True)
        def work(self, key, number=0, retries=0):
            if self.request.retries < retries:
                raise self.retry(countdown=30)
            return number

        return work

    return make


def timeline(kit):
    kit.drain()
    start = datetime(2030, 1, 7, 3, tzinfo=kit.app.timezone)
    return [(run.result, (run.time - start).total_seconds()) for run in kit.runs() if run.state == "SUCCESS"]


def test_rate(kit, ruled):
    ruled(Rate("2/m", key="key")).delay_many([("a", 1), ("a", 2), ("a", 3), ("b", 4)])

    assert [call.queue for call in kit.sent()] == ["celery"] * 4
    assert sorted(timeline(kit)) == [(1, 0), (2, 0), (3, 60), (4, 0)]
    assert kit.now == kit.runs()[-1].time


def test_debounce(kit, ruled):
    work = ruled(Debounce(10, key="key"))
    first = work.delay("a", 1)
    kit.advance(6)
    work.delay("a", 2)

    assert first.get() == 2
    assert timeline(kit) == [(2, 16)]


def test_unique(kit, ruled):
    work = ruled(Unique(key="key"))

    assert work.delay("a", 1).id == work.delay("a", 2).id == kit.assert_sent(work, "a").id
    assert timeline(kit) == [(1, 0)]


def test_ordered_calls_wait_for_a_retry(kit, ruled):
    ruled(Ordered(key="key")).delay_many([("a", 1, 1), ("a", 2), ("b", 3)])

    assert timeline(kit) == [(3, 0), (1, 30), (2, 30)]


def test_fair(kit, ruled):
    ruled(Fair(key="key")).delay_many([("a", 1), ("a", 2), ("a", 3), ("b", 4)])

    assert [run.result for run in kit.run()] == [1, 4, 2, 3]


def test_a_limit_of_0_holds_calls(app, kit, ruled):
    work = ruled(Limit(1, name="held"))
    app.control.set_limit("held", 0)
    work.delay("a", 1)

    assert kit.drain() == []
    app.control.set_limit("held", None)
    assert len(kit.run()) == 1


def test_a_batch_is_a_try_for_each_call(kit, task):
    @task(flow=Batch(2, wait=5))
    def halve(calls):
        return [ValueError("odd") if call.args[0] % 2 else call.args[0] // 2 for call in calls]

    halve.delay_many([(2,), (4,), (5,)])
    assert [(run.args, run.result) for run in kit.run()] == [((2,), 1), ((4,), 2)]
    assert kit.advance(4) == []
    with pytest.raises(ValueError, match=r"odd\nIn the task halve\(5\)"):
        kit.advance(1)


def test_periodic_runs_keep_to_the_rules(app, ruled):
    work = ruled(Debounce(10, key="key"))
    app.add_schedule(work, args=("a", 1), cron="1 3 * * *")
    with Kit(app, start="2030-01-07 03:00", beat=True) as kit:
        kit.advance("2m")
        assert timeline(kit) == [(1, 70)]


@pytest.mark.parametrize("ignore_result", [False, True])
def test_equal_steps_of_a_chain_all_run(kit, task, ignore_result):
    @task(flow=Unique(key="key"), ignore_result=ignore_result)
    def step(key, name):
        return name

    (step.si("k", "a") | step.si("k", "b") | step.si("k", "c")).delay()
    assert [run.result for run in kit.drain()] == ["a", "b", "c"]


@pytest.mark.parametrize("rule", [Unique(key="key"), Debounce(1, key="key")], ids=["Unique", "Debounce"])
@pytest.mark.parametrize("way", ["forgotten", "ignored", "replaced"])
def test_merged_calls_get_an_outcome_that_the_one_run_did_not_leave(kit, task, add, rule, way):
    runs = []

    @task(flow=rule, bind=True, after_return=lambda self, *_: self.AsyncResult(self.request.id).forget())
    def work(self, key):
        runs.append(self.request.id)
        return self.replace(add.si(40, 2).set(countdown=600)) if way == "replaced" else 42

    is_first_run = isinstance(rule, Unique)
    sent = [
        work.apply_async(["k"], task_id=name, ignore_result=way == "ignored" and name == "ca"[is_first_run])
        for name in "abc"
    ]
    kit.drain()
    assert runs == ["ca"[is_first_run]]
    assert [each.get() for each in sent if each.id not in runs] == [42, 42]


def test_a_caller_is_not_given_an_equal_call_that_stores_no_result(kit, ruled):
    work = ruled(Unique())
    work.apply_async(["a", 1], ignore_result=True)
    assert work.delay("a", 1).get() == 1
    assert len(kit.runs()) == 1


def test_the_debounced_call_that_was_sent_last_runs_whichever_arrives_last(app, kit, ruled):
    work, stranger = ruled(Debounce(10, key="key")), Celery("web", set_as_current=False)
    with stranger.publisher.collect() as messages:
        stranger.send_task("work", ["a", 1])
    app.broker.queues.send(messages)
    app.control.pause_queue("celery")
    kit.advance(1)
    work.delay("a", 2)
    app.control.resume_queue("celery")
    assert timeline(kit) == [(2, 11)]


def test_a_batch_has_the_longest_time_limit_of_its_calls(kit, task):
    @task(flow=Batch(2, wait=5), bind=True)
    def limits(self, calls):
        return [self.request.timelimit] * len(calls)

    sent = [limits.apply_async(time_limit=each) for each in (1, 60, 1, None)]
    assert [tuple(each.get() or ()) for each in sent[::2]] == [(60, None), ()]
