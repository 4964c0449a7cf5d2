"""A worker that was frozen, and taken for dead, wakes up to find that its tasks are no longer its own."""

import math
import signal
from collections import Counter

import pytest

from potatoq.core.run import journal
from tests.faults.probes import dead_letters

TASKS = """
import fcntl, signal
from potatoq.signals import task_failure

if os.environ.get("ELSEWHERE"):  # on a host of its own, whose records no other worker can read
    app.conf.worker_state_dir = "elsewhere"
if url := os.environ.get("THROUGH"):
    app.conf.update(broker_url=url, result_backend=url)

def freeze_once():
    if not os.path.exists("froze"):
        open("froze", "w").close()
        group = os.getpgrp()
        if not (helper := os.fork()):
            os.setsid()
            # SQLite's write lock, with which a frozen worker would hold up every other.
            if os.path.exists(index := "../broker.sqlite3-shm"):
                fcntl.lockf(os.open(index, os.O_RDWR), fcntl.LOCK_EX, 1, 120)
            os.killpg(group, signal.SIGSTOP)
            open("frozen", "w").close()
            time.sleep(0.05)
            os._exit(0)
        os.waitpid(helper, 0)
        return True

@app.task(name="note")
def note(value):
    record(value)
    return value

@app.task(name="once")
def once():
    freeze_once()
    record("woke")
    return "stale"

@app.task(name="late", acks_late=True)
def late():
    if freeze_once():
        record("woke")
        return "stale"
    record("again")
    while not os.path.exists("gate"):
        time.sleep(0.02)
    return "fresh"

@app.task(name="gated")
def gated():
    record("waiting")
    while not os.path.exists("gate"):
        time.sleep(0.01)
    return "stale"

@app.task(name="acting", bind=True)
def acting(self, action):
    freeze_once()
    record("woke")
    if action == "retry":
        raise self.retry(countdown=0)
    if action == "replace":
        return self.replace(note.s("replacement"))
    self.update_state(state="PROGRESS")

@task_failure.connect
def report(task_id, **_):
    record({"reported": task_id})
    open("reporting", "w").close()
    if os.environ.get("REPORTER") == "dies":
        os.killpg(0, signal.SIGKILL)
    if os.environ.pop("REPORTER", None) == "slow":
        time.sleep(1)
"""
ELSEWHERE = {"ELSEWHERE": "1"}
IMPATIENT = {"worker_lost_after": 2, "worker_silence_limit": 2}


def ran(project):
    return [each for each in project.records() if not isinstance(each, dict)]


def reported(project):
    return {each["reported"] for each in project.records() if isinstance(each, dict)}


def freeze_and_replace(project, send):
    """The frozen worker, its stand-in, and what `send` returned."""
    frozen = project.worker()
    sent = send()
    project.wait_until((project.folder / "frozen").exists)
    return frozen, project.worker(), sent


def wake_and_stop(project, frozen):
    frozen.signal_all(signal.SIGCONT)
    project.wait_until(lambda: "woke" in project.records())
    assert frozen.stop() == 0


def test_it_cannot_overwrite_the_failure_or_send_the_next_step(make_project, broker_url):
    project = make_project(broker_url, TASKS, **IMPATIENT)
    tasks = project.module
    frozen, _, result = freeze_and_replace(project, lambda: tasks.once.apply_async(link=tasks.note.s()))
    project.wait_until(lambda: result.id in dead_letters(project.app))
    wake_and_stop(project, frozen)
    tasks.note.delay("last").get(45)
    assert ran(project) == ["woke", "last"]
    assert (
        type(project.app.backend.get_task_meta(result.id, cache=False)["result"]).__name__
        == "WorkerLostError"
    )
    assert list(dead_letters(project.app)) == [result.id]


@pytest.mark.parametrize("action", ["retry", "replace", "update_state"])
def test_it_cannot_act_for_the_task_while_that_runs(make_project, redis_url, action):
    project = make_project(redis_url, TASKS, **IMPATIENT)
    frozen, _, result = freeze_and_replace(project, lambda: project.module.acting.delay(action))
    project.wait_until(lambda: result.id in dead_letters(project.app))
    wake_and_stop(project, frozen)
    project.module.note.delay("last").get(45)
    assert ran(project) == ["woke", "last"]
    assert project.app.backend.get_task_meta(result.id, cache=False)["status"] == "FAILURE"


def test_it_cannot_acknowledge_or_answer_for_a_task_that_now_runs_elsewhere(make_project, broker_url):
    project = make_project(broker_url, TASKS, **IMPATIENT)
    frozen, second, result = freeze_and_replace(project, project.module.late.delay)
    project.wait_until(lambda: "again" in project.records())
    wake_and_stop(project, frozen)
    assert result.state == "PENDING"
    second.kill()
    (project.folder / "gate").touch()
    project.worker()
    assert result.get(45) == "fresh"


def freeze_within_a_batch(project, env=None):
    """The frozen worker, and the results of 400 tasks, of which number 300 is running."""
    tasks = project.module
    with project.app.bulk():
        sent = [tasks.once.delay() if number == 300 else tasks.note.delay(number) for number in range(400)]
    frozen = project.worker("-l", "warning", env=env, wait=False)
    project.wait_until((project.folder / "frozen").exists)
    return frozen, [result.id for result in sent]


def assert_each_has_one_end(project, ids):
    """It succeeded, or else it was reported, is stored as failed, is a dead letter, and never ran after."""

    def states():
        return {each: project.app.backend.get_task_meta(each, cache=False)["status"] for each in ids}

    project.wait_until(lambda: "PENDING" not in states().values())
    project.wait_until(lambda: dead_letters(project.app).keys() >= reported(project))
    failed = {task_id for task_id, state in states().items() if state == "FAILURE"}
    assert failed == reported(project) == dead_letters(project.app).keys()
    assert ids[300] in failed
    assert failed.isdisjoint(ids[:300])  # they had finished
    assert max(Counter(ran(project)).values()) == 1
    assert not any(ids[number] in failed for number in ran(project) if number in range(301, 400))
    return failed


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_with_its_journal_in_sight_only_its_running_task_fails(make_project, request, kind):
    project = make_project(request.getfixturevalue(f"{kind}_url"), TASKS, **IMPATIENT)
    frozen, ids = freeze_within_a_batch(project)
    project.worker()
    project.wait_until(lambda: dead_letters(project.app))
    wake_and_stop(project, frozen)
    assert assert_each_has_one_end(project, ids) == {ids[300]}


@pytest.mark.parametrize("kind", ["redis", "postgres", "amqp"])
def test_from_another_host_it_starts_nothing_that_was_given_up(make_project, request, kind):
    project = make_project(request.getfixturevalue(f"{kind}_url"), TASKS, **IMPATIENT)
    frozen, ids = freeze_within_a_batch(project, ELSEWHERE)
    project.worker()
    project.wait_until(lambda: ids[300] in dead_letters(project.app))
    wake_and_stop(project, frozen)
    assert_each_has_one_end(project, ids)


def test_it_does_not_put_back_what_is_being_reported_as_lost(make_project, redis_url):
    project = make_project(redis_url, TASKS, **IMPATIENT)
    frozen, ids = freeze_within_a_batch(project, ELSEWHERE)
    project.worker(env={"REPORTER": "slow"})
    project.wait_until((project.folder / "reporting").exists)
    wake_and_stop(project, frozen)
    assert_each_has_one_end(project, ids)


@pytest.mark.parametrize("successor", ["the woken worker", "a worker that has its records"])
def test_a_report_that_was_cut_short_is_completed_by(make_project, redis_url, successor):
    project = make_project(redis_url, TASKS, **IMPATIENT)
    frozen, ids = freeze_within_a_batch(project, ELSEWHERE)
    assert project.worker(env={"REPORTER": "dies"}).popen.wait(45) == -signal.SIGKILL
    if successor == "the woken worker":
        frozen.signal_all(signal.SIGCONT)
    else:
        frozen.kill()
        project.worker(env=ELSEWHERE)
    assert_each_has_one_end(project, ids)


def start_has_arrived(app, task_id):
    holdings = app.broker.holdings
    return any(
        task_id.encode() in each.payload and each.seq in journal.replay(holding.journal, True).started
        for holding in (holdings.of(lease.holder.id) for lease in holdings.expiring(math.inf))
        for each in holding.deliveries
    )


@pytest.mark.parametrize("kind", ["redis", "postgres"])
@pytest.mark.parametrize("write", ["a result that arrives late", "a next step that is tried again"])
def test_a_worker_that_is_cut_off_as_its_task_ends_changes_nothing(
    make_project, request, proxy_to, kind, write
):
    url, is_late = request.getfixturevalue(f"{kind}_url"), write == "a result that arrives late"
    project, proxy = (
        make_project(url, TASKS, backend=url, **IMPATIENT),
        proxy_to(url),
    )
    tasks, cut_off = project.module, project.worker(env={"THROUGH": proxy.url})
    tasks.note.delay("first").get(45)
    result = tasks.gated.apply_async(link=None if is_late else tasks.note.si("next step"))
    project.wait_for_records(2)
    project.wait_until(lambda: start_has_arrived(project.app, result.id))  # it may still be in the proxy
    proxy.stall() if is_late else proxy.refuse()
    (project.folder / "gate").touch()
    project.worker()
    project.wait_until(lambda: result.id in dead_letters(project.app))
    proxy.resume()
    cut_off.wait_for_log("taken for dead")
    assert cut_off.stop() == 0
    tasks.note.delay("last").get(45)
    assert ran(project) == ["first", "waiting", "last"]
    assert project.app.backend.get_task_meta(result.id, cache=False)["status"] == "FAILURE"
