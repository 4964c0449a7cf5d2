"""The rules as a project meets them, with real workers."""

import asyncio
import subprocess
import sys
import time

import psycopg
import pytest

from potatoq import Potatoq, chain, chord
from potatoq.contrib.rollback import hand_back
from potatoq.exceptions import TaskRevokedError, WorkerLostError
from tests.support.apps import take_requests
from tests.support.matrix import brokers

TASKS = """
from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

@app.task(name="add")
def add(a, b=0):
    return sum(a) if isinstance(a, list) else a + b

@app.task(name="limited", flow=Limit(2, key="customer", name="customers"))
def limited(customer, gate=None):
    record("start", customer)
    wait_for(gate) if gate else time.sleep(0.02)
    record("end", customer)

@app.task(name="ordered", bind=True, flow=Ordered(key="account"))
def ordered(self, account, number, gate=None):
    if number == 2 and self.request.retries < 2:
        raise self.retry(countdown=0.1)
    record("ordered", account, number)
    if gate:
        wait_for(gate)
    if number == 4:
        raise ValueError(number)

@app.task(name="rated", flow=[Rate("3/0.5s", name="crm"), Fair(key="tenant")])
def rated(tenant):
    record("rated", time.time())

@app.task(name="unique", flow=Unique())
def unique(number, other=1):
    record("unique", number)
    return number * 2

@app.task(name="debounced", flow=Debounce(0.3, key="page"))
def debounced(page, text):
    record("debounced", text)
    return text

@app.task(name="batched", bind=True, flow=Batch(4, 0.3))
def batched(self, calls):
    numbers = [call.args[0] for call in calls]
    if 13 in numbers and not self.request.retries:
        raise self.retry(countdown=0)
    if 66 in numbers:
        os._exit(1)
    record("batch", numbers)
    return [ValueError(each) if each < 0 else each + 1 for each in numbers]
"""


def of(project, kind):
    return [each[1:] for each in project.records() if each[0] == kind]


def most_at_once(project, customer):
    running = most = 0
    for kind, *rest in project.records():
        if rest == [customer] and kind in ("start", "end"):
            running += 1 if kind == "start" else -1
            most = max(most, running)
    return most


def use_each_rule(project):
    tasks, app = project.module, project.app
    first, again = tasks.unique.delay(1), tasks.unique.delay(number=1, other=1)
    with app.bulk():
        merged = tasks.unique.delay(1)
    follows = chain(tasks.unique.s(1), tasks.add.s(5)).delay()
    edits = [tasks.debounced.delay("home", text) for text in "abc"]
    sent = [tasks.ordered.delay(account, number) for number in range(8) for account in "ab"]
    sent += tasks.limited.delay_many([("a",), ("b",)] * 6)
    batch = tasks.batched.delay_many([(1,), (-2,), (3,), (13,), (5,)])
    assert first.id == again.id != merged.id
    assert ("Ordered ordered(account)", "a", 8) in [each[2:] for each in app.monitor.waiting()]

    project.worker("-c", "3")
    project.worker("-P", "threads", "-c", "3", "-n", "other@%h")
    for each in sent:
        each.get(timeout=60, propagate=False)
    assert [each.get(timeout=30) for each in (first, merged, follows)] == [2, 2, 7]
    assert [each.get(timeout=30) for each in edits] == ["c"] * 3
    assert list(map(repr, (each.get(timeout=30, propagate=False) for each in batch))) == [
        *("2", "ValueError(-2)", "4", "14", "6")
    ]
    assert (of(project, "unique"), of(project, "debounced")) == ([[1]], [["c"]])
    assert sorted(of(project, "batch")) == [[[1, -2, 3, 13]], [[5]]]
    for account in "ab":
        assert [number for each, number in of(project, "ordered") if each == account] == list(range(8))
        assert most_at_once(project, account) <= 2
    sent_at = time.time()  # a task may note its start late, so starts are not compared with each other
    for each in [tasks.rated.delay("t") for _ in range(8)]:
        each.get(timeout=30)
    starts = sorted(when - sent_at for (when,) in of(project, "rated"))
    assert len(starts) == 8
    assert all(start >= number // 3 * 0.5 for number, start in enumerate(starts)), starts

    assert tasks.unique.delay(1).get(timeout=30) == 2
    assert tasks.unique.delay(1).get(timeout=30) == 2
    assert len(of(project, "unique")) == 3
    assert chord([tasks.batched.s(1), tasks.batched.s(2)], tasks.add.s()).delay().get(timeout=30) == 5
    project.wait_until(lambda: not any(each.ready + each.parked for each in app.monitor.queues()))


@brokers("sqlite", "redis", "postgres", "amqp")
def test_each_rule_holds_across_workers(make_project, broker_url):
    use_each_rule(make_project(broker_url, TASKS))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["redis_cluster", "sqs"])
def test_each_rule_holds_on_the_other_brokers(make_project, request, kind):
    use_each_rule(make_project(request.getfixturevalue(f"{kind}_url"), TASKS))


@brokers("sqlite")
def test_a_killed_worker_frees_its_keys_and_keeps_the_order(make_project, broker_url):
    project = make_project(broker_url, TASKS)
    worker = project.worker("-c", "2")
    sent = [
        project.module.ordered.delay("a", number, "open" if number == 5 else None) for number in (5, 6, 7)
    ]
    project.wait_for_records(1)
    worker.kill()
    project.worker()
    assert sent[2].get(timeout=60) is None
    assert isinstance(sent[0].get(propagate=False), WorkerLostError)
    assert of(project, "ordered") == [["a", 5], ["a", 6], ["a", 7]]
    assert [each.task_id for each in project.app.monitor.dead.list()] == [sent[0].id]

    lost = project.module.batched.delay_many([(66,), (1,)])
    assert [type(each.get(timeout=30, propagate=False)) for each in lost] == [WorkerLostError] * 2


def test_limits_are_steered_by_hand(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    tasks, app = project.module, project.app
    app.control.set_limit("customers", 0)
    project.worker("-P", "threads", "-c", "5")
    sent = tasks.limited.delay_many([("a", "open")] * 6)
    assert tasks.add.delay(1, 2).get(timeout=30) == 3
    assert app.monitor.waiting() == [("celery", "limited", "Limit customers", "a", 6)]
    assert "Limit customers" in project.run("queues").stdout

    sent[0].revoke()
    app.control.set_limit("customers", 3)
    project.wait_for_records(3)
    time.sleep(0.1)
    assert app.control.purge() == 2
    (project.folder / "open").touch()
    project.wait_for_records(6)
    with pytest.raises(TaskRevokedError):
        sent[0].get(timeout=30)
    assert most_at_once(project, "a") == 3


WAYS = """
from potatoq.flow import Batch, Limit, Ordered, Unique

@app.task(name="held", flow=Limit(1, key="key", name="held"))
def held(key, way):
    record(way)

@app.task(name="step", bind=True, flow=Ordered(), autoretry_for=(KeyError,), default_retry_delay=0.1)
async def step(self, number):
    if number == 0 and not self.request.retries:
        raise KeyError
    if number == 1 and not os.path.exists("snoozed"):
        open("snoozed", "w").close()
        raise self.snooze(0.1)
    record(number)

@app.task(name="double", flow=Batch(10, 0.05))
async def double(calls):
    return [2 * each.args[0] for each in calls]
"""


@brokers("redis")
def test_the_rules_hold_however_a_call_is_sent(make_project, broker_url, request):
    project = make_project(broker_url, WAYS)
    tasks, app, kind = project.module, project.app, broker_url.partition(":")[0]
    app.control.set_limit("held", 0)
    app.schedules.add("once", "held", every=3600, args=["k", "schedule"])
    stranger = Potatoq("other", broker=broker_url, set_as_current=False)
    request.addfinalizer(stranger.close)
    stranger.send_task("held", ["k", "name"])
    stranger.send_task("held", kwargs={"way": "no key"})
    for number in range(4):
        stranger.send_task("step", [number])
    chain(tasks.held.si("k", "workflow"), tasks.held.si("k", "next step")).delay()
    asyncio.run(tasks.held.adelay("k", "async"))
    ways = {"schedule", "name", "workflow", "async"}
    if kind in ("redis", "amqp"):
        send = f"import celery; celery.Celery(broker={broker_url!r}).send_task('held', ['k', 'Celery'])"
        subprocess.run([sys.executable, "-c", send], check=True)
        ways.add("Celery")
    if kind == "postgresql":
        with psycopg.connect(broker_url) as connection:
            tasks.held.apply_async(["k", "rolled back"], connection=connection)
            connection.rollback()
            tasks.held.apply_async(["k", "transaction"], connection=connection)
        ways.add("transaction")

    project.worker("-P", "asyncio", "-c", "4")
    app.schedules.run("once")
    assert project.wait_for_records(4) == [0, 1, 2, 3]
    assert [each.get(timeout=30) for each in tasks.double.delay_many([(1,), (2,)])] == [2, 4]
    project.wait_until(
        lambda: {each.key: each.calls for each in app.monitor.waiting()} == {"k": len(ways), "?": 1}
    )
    app.control.pause_queue("celery")
    app.control.set_limit("held", None)
    time.sleep(0.3)
    assert len(project.records()) == 4
    app.control.resume_queue("celery")
    assert set(project.wait_for_records(5 + len(ways))[4:]) == {*ways, "next step"}


def test_calls_are_not_stranded_when_their_rules_go(make_project, sqlite_url):
    old = make_project(sqlite_url, WAYS)
    for way in "one", "two":
        old.module.held.delay("k", way)
    new = make_project(sqlite_url, "app.task(name='held')(lambda key, way: record(way))")
    new.worker()
    assert new.wait_for_records(2) == ["one", "two"]


def test_a_rollback_puts_waiting_calls_where_celery_finds_them(make_project, redis_url):
    project = make_project(redis_url, WAYS)
    project.module.step.delay_many([(number,) for number in range(3)])
    hand_back(project.app)
    assert [each.args for each in take_requests(project.app)] == [[0], [1], [2]]
    assert project.app.monitor.waiting() == []


def test_tasks_with_no_rule_go_on_while_a_store_beside_the_broker_is_down(
    make_project, amqp_url, start_redis
):
    store = start_redis(durable=True)
    project = make_project(amqp_url, TASKS, broker_transport_options={"state_url": store.url})
    tasks, worker = project.module, project.worker("-P", "threads", "-c", "2")
    running = tasks.ordered.delay("a", 5, "open")
    project.wait_for_records(1)
    store.kill()
    (project.folder / "open").touch()
    running.get(timeout=30)
    with Potatoq("other", broker=amqp_url, backend="disabled", set_as_current=False) as stranger:
        for number in 6, 7:
            stranger.send_task("ordered", ["a", number])
    assert [tasks.add.delay(number, 1).get(timeout=30) for number in range(3)] == [1, 2, 3]
    assert "Cannot reach the store of the flow rules" in worker.log()
    assert of(project, "ordered") == [["a", 5]]
    store.start()
    project.wait_for_records(3)
    assert of(project, "ordered") == [["a", 5], ["a", 6], ["a", 7]]


LOG = """
from potatoq.flow import Ordered

@app.task(name="log", flow=Ordered(key="key"), ignore_result=True)
def log(key, number):
    record(key, number)
"""
CELERY_SENDER = """
import sys, time
from celery import Celery

app = Celery(broker=sys.argv[1])
for number in range(600):
    headers = {"potatoq_sent": time.time()} if sys.argv[1].startswith("amqp") else {}
    app.send_task("log", ["abc"[number % 3], number], headers=headers)
    app.send_task("celery.accumulate", ignore_result=True)
"""


@pytest.mark.parametrize("kind", ["redis", "amqp"])
def test_calls_that_celery_sends_keep_their_order_among_workers(make_project, request, kind):
    project = make_project(url := request.getfixturevalue(f"{kind}_url"), LOG)
    for name in "first", "second", "third":
        project.worker("-P", "threads", "-c", "2", "-n", name)
    project.app.control.pause_queue("celery")
    subprocess.run([sys.executable, "-c", CELERY_SENDER, url], check=True)
    project.app.control.resume_queue("celery")
    project.wait_for_records(600)
    for first, key in enumerate("abc"):
        assert of(project, key) == [[number] for number in range(first, 600, 3)]
