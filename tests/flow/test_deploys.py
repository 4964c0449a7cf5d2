"""Calls that wait while their task's rules change."""

import pytest

from potatoq import Potatoq
from potatoq.contrib.rollback import hand_back
from potatoq.flow import Batch, Debounce, Limit, Ordered, Rate, Unique
from potatoq.testing import Kit
from tests.flow.test_with_workers import most_at_once
from tests.support.apps import take_requests

TASK = """
from potatoq.flow import Batch, Fair, Limit, Unique

@app.task(name="double", flow={rules})
def double(calls):
    if isinstance(calls, list):
        record("batch", len(calls))
        return [2 * each.args[0] for each in calls]
    record("start", "any")
    time.sleep(0.05)
    record("end", "any")
    return 2 * calls
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Batch(3, 0)", "None"),
        ("Batch(6, 0)", "Batch(2, 0)"),
        ("Fair(key='calls')", "[Fair(key='calls'), Limit(1)]"),
        ("Unique()", "Limit(1)"),
    ],
)
def test_waiting_calls_run_under_the_rules_that_their_worker_has(make_project, sqlite_url, before, after):
    old, new = (
        make_project(sqlite_url, TASK.format(rules=each), backend=sqlite_url) for each in (before, after)
    )
    sent = old.module.double.delay_many([(number,) for number in (0, 1, 2, 3, 4, 4)])
    new.worker("-P", "threads", "-c", "4")
    assert [each.get(timeout=30) for each in sent] == [0, 2, 4, 6, 8, 8]
    assert all(size <= 2 for kind, size in new.records() if kind == "batch")
    assert most_at_once(new, "any") == 1 or "Limit" not in after
    assert len(new.records()) == 10 or "Unique" not in before


@pytest.mark.parametrize("rule", [Rate("1/h"), Debounce(3600), Batch(9, 3600), Ordered()], ids=repr)
def test_a_rule_that_no_worker_has_any_more_stops_holding_calls(rig, rule):
    task, old, new, stranger = rig.task(rule), rig.worker(), rig.worker(), rig.worker()
    old.consumer.declare(["task"], [task._policy])
    new.consumer.declare(["task"], [])
    stranger.consumer.declare(["another"], [])
    rig.send_all(task, "a1" if isinstance(rule, Debounce | Batch) else "a0 a1")
    if old.take() and isinstance(rule, Ordered):
        rig.send(task, "a0", eta=3600, is_retry=True)
    for _ in range(20):
        rig.now += 5
        assert old.drain() == new.take() == ""
    rig.now += 15
    assert stranger.take() + stranger.take() == ""
    assert new.take(0) + new.take(0) == ""
    assert old.take() == ""  # it was only slow, and has the rule again
    rig.now += 15
    assert new.take() + new.take() == ("a0" if isinstance(rule, Ordered) else "a1")
    assert [call.delivery.receipt.digest for call in new.held.values()] == ["outdated"]


def test_the_newest_worker_decides_a_size_for_as_long_as_it_lives(rig):
    task, old, new = rig.task(Limit(1, name="db")), rig.worker(), rig.worker()
    old.consumer.declare(["task"], [task._policy])
    rig.send_all(task, "a1 a2 a3 a4 a5 a6")
    assert old.take() == "a1"
    rig.now += 1
    rig.app.tasks.pop("task")
    new.consumer.declare(["task"], [rig.task(Limit(3, name="db"))._policy])
    assert new.take() + new.take() == "a2 a3"
    rig.now += 10
    assert old.finish() == "a4"
    new.finish(room=0)
    rig.now += 15
    assert old.take() == ""


def test_a_rule_that_only_senders_have_stops_holding_calls_after_a_purge_too(rig):
    task, worker = rig.task(Rate("1/d")), rig.worker()
    worker.consumer.declare(["task"], [])
    rig.send_all(task, "a1 a2")
    assert worker.drain() == "a1"
    rig.steering.remove(["celery"])
    rig.now += 20
    worker.consumer.declare(["task"], [])
    worker.take()
    rig.send_all(task, "a3")
    assert worker.take() == ""
    rig.now += 20
    assert worker.take() + worker.take() == "a3"


@pytest.mark.parametrize("kind", ["memory", "sqlite", "postgres", "redis"])
def test_a_rate_that_is_changed_by_hand_counts_past_starts_by_its_new_period(make_rig, kind):
    task, worker = (rig := make_rig(kind)).task(Rate("2/h", name="crm")), rig.worker()
    worker.consumer.declare(["task"], [task._policy])
    rig.send_all(task, "a1 a2 a3 a4 a5")
    assert worker.drain() == "a1 a2"
    rig.steering.set_limit("crm", "1/s", [])
    assert worker.drain() == ""
    rig.now += 1.1
    assert worker.drain() == "a3"
    rig.steering.set_limit("crm", "0/s", [])
    rig.now += 2
    assert worker.drain() == ""
    rig.steering.set_limit("crm", None, [])
    assert worker.drain() == "a4 a5"


def test_a_new_size_outlasts_a_quiet_spell_and_an_outage(rig):
    old, new = rig.worker(), rig.worker()
    for worker, size in (old, 5), (new, 1):
        rig.app.tasks.pop("task", None)
        worker.consumer.declare(["task"], [(task := rig.task(Limit(size, name="db")))._policy])
        rig.now += 1
        worker.take()
    for pause in 5, 5, 5, 5, 100, 5:
        rig.now += pause
        assert old.take() == new.take() == ""
        assert rig.steering.limits({}) == [("Limit", "db", 1, None)]
    rig.send_all(task, "a1 a2")
    assert old.take() == "a1"


ROLLED_BACK = """
from potatoq.flow import Batch, Debounce

@app.task(name="batched", bind=True, flow=Batch(3, 0))
def batched(self, calls):
    raise self.retry(countdown=3600)

debounced = app.task(name="debounced", flow=Debounce(3600, key="page"))(lambda page, version: None)
"""


def test_a_rollback_gives_celery_the_calls_as_they_were_sent(make_project, redis_url):
    project = make_project(redis_url, ROLLED_BACK)
    project.module.debounced.delay_many([(page, version) for version in range(3) for page in range(20)])
    batch = project.module.batched.delay_many([(number,) for number in range(3)])
    worker = project.worker("-P", "solo")
    project.wait_until(lambda: all(each.state == "RETRY" for each in batch))
    worker.stop()
    hand_back(project.app)
    requests = take_requests(project.app)
    assert [(each.id, each.args) for each in requests if each.task == "batched"] == [
        (each.id, [number]) for number, each in enumerate(batch)
    ]
    for page in range(20):
        assert [each.args[1] for each in requests if each.args[0] == page and each.args[1:]] == [0, 1, 2]


@pytest.mark.parametrize("rule", [Unique(), Debounce(1)])
def test_calls_that_were_merged_with_one_that_retries_get_its_outcome_after_the_rule_is_gone(rule):
    def build(self):
        if not self.request.retries:
            raise self.retry(countdown=5)
        return "built"

    app = Potatoq("proj", set_as_current=False)
    old = app.task(name="build", bind=True, flow=rule, shared=False)(build)
    with Kit(app) as kit:
        sent = old.delay_many([(), ()])
        app.tasks.pop("build")
        app.task(name="build", bind=True, flow=Limit(1), shared=False)(build)
        kit.drain(propagate=False)
        assert [each.state for each in sent] == ["SUCCESS", "SUCCESS"]
