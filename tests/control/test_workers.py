"""Orders and questions, to real workers."""

import signal

import pytest

from potatoq.exceptions import SoftTimeLimitExceeded, TaskRevokedError
from tests.control.support import TASKS, ask, capturing, event_of, order


def naps(project):
    return [pid for kind, pid in project.records() if kind == "nap"]


def start_nap(project, signature=None, **options):
    before = len(naps(project))
    result = (signature or project.module.nap.s(120)).apply_async(**options)
    project.wait_until(lambda: len(naps(project)) > before)
    return result


def test_a_busy_worker_answers_obeys_and_reports(make_project, broker_url):
    project = make_project(broker_url, TASKS)
    app, tasks = project.app, project.module
    with capturing(app) as events:
        worker = project.worker("-n", "w@h")
        event_of(events, "worker-online", hostname="w@h")
        assert order(app, "enable_events") == {"ok": "task events enabled"}

        later = tasks.add.apply_async((1, 2), countdown=600)
        (entry,) = project.wait_until(lambda: ask(app).scheduled()["w@h"])
        assert (entry["request"]["id"], entry["request"]["args"]) == (later.id, [1, 2])

        stuck = start_nap(project, argsrepr="(hidden)")
        assert app.control.ping(["w@h"], timeout=30) == [{"w@h": {"ok": "pong"}}]
        (request,) = ask(app).active()["w@h"]
        assert (request["id"], request["args"], request["worker_pid"]) == (stuck.id, [120], naps(project)[0])
        assert ask(app).active(safe=True)["w@h"][0]["args"] == "(hidden)"
        found = ask(app).query_task(stuck.id, later.id, "unknown")["w@h"]
        assert {key: state for key, (state, _) in found.items()} == {
            stuck.id: "active",
            later.id: "scheduled",
        }

        assert order(app, "terminate", stuck.id) == {"ok": f"terminate: {stuck.id}"}
        with pytest.raises(TaskRevokedError):
            stuck.get(timeout=30)
        event_of(events, "task-revoked", uuid=stuck.id, terminated=True, signum=signal.SIGTERM)

        assert order(app, "add_consumer", "extra") == {"ok": "add consumer extra"}
        added = tasks.add.apply_async((2, 3), queue="extra")
        assert added.get(timeout=30) == 5
        event_of(events, "task-succeeded", uuid=added.id, result="5")
        assert [e["type"] for e in events if e.get("uuid") == added.id] == [
            f"task-{each}" for each in ("received", "started", "succeeded")
        ]
        assert order(app, "cancel_consumer", "celery") == {"ok": "no longer consuming from celery"}
        assert [queue["name"] for queue in ask(app).active_queues()["w@h"]] == ["extra"]
        stats = ask(app).stats()["w@h"]
        assert (stats["pid"], stats["total"]) == (worker.pid, {"nap": 1, "add": 1})

        app.control.shutdown()
        assert worker.popen.wait(60) == 0
        event_of(events, "worker-offline", hostname="w@h")


def test_a_task_revoked_while_no_worker_runs_never_runs(make_project, broker_url):
    project = make_project(broker_url, TASKS)
    add = project.module.add
    delayed, queued = add.apply_async((1, 1), countdown=1), add.delay(2, 2)
    stamped = add.s(3, 3).stamp(batch=["a", "b"]).delay()
    delayed.revoke()
    project.app.control.revoke([queued.id])
    project.app.control.revoke_by_stamped_headers({"batch": "b"})
    kept = add.apply_async((4, 4), countdown=1.5)

    project.worker("-n", "w@h")

    assert kept.get(timeout=30) == 8
    project.wait_until(lambda: {each.state for each in (delayed, queued, stamped)} == {"REVOKED"})
    assert project.records() == [["add", 8]]
    assert sorted(ask(project.app).revoked()["w@h"]) == sorted([delayed.id, queued.id])


def test_terminate_takes_any_signal_and_stamps(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    app, nap = project.app, project.module.nap
    project.worker()
    # Many times: a signal that reached another thread of the child would leave the task asleep.
    for name in ("SIGTERM", "term", 15, "TERM", "SIGKILL"):
        stuck = start_nap(project)
        stuck.revoke(terminate=True, signal=name)
        with pytest.raises(TaskRevokedError):
            stuck.get(timeout=30)

    stuck = start_nap(project, nap.s(120).stamp(owner="ann"))
    assert (
        "were not terminated"
        in order(app, "revoke_by_stamped_headers", {"owner": "bo"}, terminate=True)["ok"]
    )
    assert "error" in order(app, "terminate", stuck.id, signal="SIGNOPE")
    app.control.revoke_by_stamped_headers({"owner": ["cy", "ann"]}, terminate=True)
    with pytest.raises(TaskRevokedError):
        stuck.get(timeout=30)


def test_limits_and_the_pool_change_while_a_worker_runs(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS, worker_pool_restarts=True)
    app, tasks = project.app, project.module
    project.worker("-n", "w@h")

    def processes():
        return set(ask(app).stats()["w@h"]["pool"]["processes"])

    assert order(app, "time_limit", "nap", soft=0.2) == {"ok": "time limits set successfully"}
    assert order(app, "pool_grow", 2) == {"ok": "pool will grow"}
    project.wait_until(lambda: len(processes()) == 3)
    assert order(app, "pool_shrink", 2) == {"ok": "pool will shrink"}
    project.wait_until(lambda: len(processes()) == 1)
    before = processes()
    assert order(app, "pool_restart") == {"ok": "reload started"}
    project.wait_until(lambda: processes().isdisjoint(before))
    with pytest.raises(SoftTimeLimitExceeded):
        tasks.nap.delay(120).get(timeout=30)

    assert order(app, "autoscale", 3, 1) == {"error": "ValueError('Autoscale not enabled')"}
    assert order(app, "rate_limit", "add", "5/s") == {"ok": "new rate limit set successfully"}
    results = [tasks.add.delay(n, n) for n in range(4)]
    assert [each.get(timeout=30) for each in results] == [0, 2, 4, 6]
    done = sorted(each.date_done for each in results)
    assert (done[-1] - done[0]).total_seconds() > 0.3


def test_commands_reach_only_the_workers_named(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    app = project.app
    workers = [project.worker("-n", name, "-P", "solo", wait=False) for name in ("a@h", "b@h")]
    for worker in workers:
        worker.wait_for_log(" ready.")
    project.module.add.apply_async((1, 1), countdown=600)

    assert ask(app, destination=["b@h"]).ping().keys() == {"b@h"}
    assert ask(app, pattern="b*", matcher="glob").ping().keys() == {"b@h"}
    assert ask(app, pattern="a@.$", matcher="pcre").ping().keys() == {"a@h"}
    assert ask(app, destination=["c@h"], timeout=0.2).ping() is None
    assert [len(each) for _, each in sorted(ask(app, limit=2).scheduled().items())] == [1, 0]

    app.control.election("once", "task", project.module.add.s(20, 1))
    assert len(ask(app, limit=2).ping()) == 2
    project.module.add.delay(0, 0).get(timeout=30)
    project.wait_for_records(2)
    assert sorted(project.records()) == [["add", 0], ["add", 21]]


@pytest.mark.parametrize("url", ["redis_url", "sqlite_url", "postgres_schema_url"])
def test_a_question_to_all_ends_with_the_last_answer(make_project, request, url):
    project = make_project(request.getfixturevalue(url), TASKS)
    for name in "ab":
        project.worker("-n", f"{name}@h", "-P", "solo")
    project.wait_until(lambda: len(project.app.broker.registry.workers()) == 2)

    assert set(project.app.control.inspect(timeout=3600).ping()) == {"a@h", "b@h"}


def test_a_worker_answers_again_after_the_broker_restarts(make_project, redis_server):
    project = make_project(redis_server.url, TASKS)
    project.worker("-P", "solo")
    with capturing(project.app) as events:
        redis_server.kill()
        redis_server.start()
        events.clear()
        project.wait_until(lambda: project.app.control.ping(timeout=0.5))
        event_of(events, "worker-heartbeat")


@pytest.mark.parametrize("pool", ["solo", "threads", "gevent"])
def test_other_pools_answer_while_busy_and_terminate(make_project, sqlite_url, pool):
    source = TASKS + "@app.task\ndef doze():\n    record('nap', 0)\n    while True: time.sleep(0.05)\n"
    project = make_project(sqlite_url, source)
    project.worker("-P", pool, "-n", "w@h")
    stuck = start_nap(project, project.module.doze.s())
    assert [request["id"] for request in ask(project.app).active()["w@h"]] == [stuck.id]
    stuck.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        stuck.get(timeout=30)
    assert project.module.add.delay(1, 1).get(timeout=30) == 2


PREFETCHING = """
from potatoq.worker.control import control_command

@app.task(name="left", shared=False)
def left():
    record(app.broker.queues.depth("celery").ready)

@control_command()
def prefetch(state, by):
    qos = state.consumer.qos
    return qos.increment_eventually(by) if by > 0 else qos.decrement_eventually(-by)
"""


@pytest.mark.parametrize("pool", ["prefork", "solo"])
@pytest.mark.parametrize(("multiplier", "by", "count", "batches"), [(4, -9, 1, False), (1, 1, 2, True)])
def test_the_prefetch_count_turns_batches_off_and_on(
    make_project, sqlite_url, pool, multiplier, by, count, batches
):
    project = make_project(sqlite_url, PREFETCHING, worker_prefetch_multiplier=multiplier)
    project.worker("-c", "1", "-P", pool)
    assert order(project.app, "broadcast", "prefetch", arguments={"by": by}) == count

    project.module.left.delay_many([()] * 200)

    # One at a time, each task sees the queue one shorter than the last did.
    assert (len(set(project.wait_for_records(200))) < 200) == batches
