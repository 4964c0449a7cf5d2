"""A worker that was frozen, and taken for dead, wakes up to find that its tasks are no longer its own."""

import shutil
import signal
from collections import Counter

import pytest

from tests.faults.probes import dead_letters

TASKS = """
import signal

def freeze_once():
    if not os.path.exists("froze"):
        open("froze", "w").close()
        os.killpg(0, signal.SIGSTOP)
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

@app.task(name="acting", bind=True)
def acting(self, action):
    freeze_once()
    record("woke")
    if action == "retry":
        raise self.retry(countdown=0)
    if action == "replace":
        return self.replace(note.s("replacement"))
    self.update_state(state="PROGRESS")
"""


def freeze_and_replace(project, send):
    """The frozen worker, its stand-in, and what `send` returned."""
    frozen = project.worker()
    sent = send()
    project.wait_until((project.folder / "froze").exists)
    return frozen, project.worker(), sent


def wake_and_stop(project, frozen):
    frozen.signal_all(signal.SIGCONT)
    project.wait_until(lambda: "woke" in project.records())
    assert frozen.stop() == 0


def test_it_cannot_overwrite_the_failure_or_send_the_next_step(make_project, broker_url):
    project = make_project(broker_url, TASKS, worker_lost_after=3)
    tasks = project.module
    frozen, _, result = freeze_and_replace(project, lambda: tasks.once.apply_async(link=tasks.note.s()))
    project.wait_until(lambda: result.id in dead_letters(project.app))
    wake_and_stop(project, frozen)
    tasks.note.delay("last").get(45)
    assert project.records() == ["woke", "last"]
    assert (
        type(project.app.backend.get_task_meta(result.id, cache=False)["result"]).__name__
        == "WorkerLostError"
    )
    assert list(dead_letters(project.app)) == [result.id]


@pytest.mark.parametrize("action", ["retry", "replace", "update_state"])
def test_it_cannot_act_for_the_task_while_that_runs(make_project, redis_url, action):
    project = make_project(redis_url, TASKS, worker_lost_after=3)
    frozen, _, result = freeze_and_replace(project, lambda: project.module.acting.delay(action))
    project.wait_until(lambda: result.id in dead_letters(project.app))
    wake_and_stop(project, frozen)
    project.module.note.delay("last").get(45)
    assert project.records() == ["woke", "last"]
    assert project.app.backend.get_task_meta(result.id, cache=False)["status"] == "FAILURE"


def test_it_cannot_acknowledge_or_answer_for_a_task_that_now_runs_elsewhere(make_project, broker_url):
    project = make_project(broker_url, TASKS, worker_lost_after=3)
    frozen, second, result = freeze_and_replace(project, project.module.late.delay)
    project.wait_until(lambda: "again" in project.records())
    wake_and_stop(project, frozen)
    assert result.state == "PENDING"
    second.kill()
    (project.folder / "gate").touch()
    project.worker()
    assert result.get(45) == "fresh"


def test_it_does_not_start_the_rest_of_its_batch(make_project, broker_url):
    project = make_project(broker_url, TASKS, worker_lost_after=3)
    with project.app.bulk():
        for number in range(400):
            result = project.module.once.delay() if number == 300 else project.module.note.delay(number)
    frozen, _, _ = freeze_and_replace(project, lambda: None)
    result.get(45)
    project.wait_until(lambda: dead_letters(project.app))
    wake_and_stop(project, frozen)
    project.wait_until(lambda: len(project.records()) + len(dead_letters(project.app)) >= 401)
    assert max(Counter(project.records()).values()) == 1
    assert len(project.records()) == 400


def test_it_does_not_put_back_what_is_being_reported_as_lost(make_project, sqlite_url):
    slow_report = """
from potatoq.signals import task_failure

@task_failure.connect
def report_slowly(task_id, **_):
    record({"reported": task_id})
    if not os.path.exists("reporting"):
        open("reporting", "w").close()
        time.sleep(1)
"""
    project = make_project(sqlite_url, TASKS + slow_report, worker_lost_after=3)
    with project.app.bulk():
        sent = [project.module.once.delay() if n == 300 else project.module.note.delay(n) for n in range(400)]
    frozen = project.worker()
    project.wait_until((project.folder / "froze").exists)
    shutil.rmtree(project.folder / "state")  # as if it were on another host
    project.worker()
    project.wait_until((project.folder / "reporting").exists)
    wake_and_stop(project, frozen)
    project.wait_until(lambda: all(project.app.AsyncResult(each.id).ready() for each in sent))

    def reported():
        return {each["reported"] for each in project.records() if isinstance(each, dict)}

    project.wait_until(lambda: dead_letters(project.app).keys() == reported())
    assert sent[300].id in reported()
