import json
import os
import re
import socket
import time
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from potatoq import Celery
from potatoq.monitor import words
from potatoq.monitor.meter import Meter
from potatoq.monitor.metrics import exposition
from tests.support.monitoring import announce_worker
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]


def samples(text):
    families = text_string_to_metric_families(text.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.fixture
def meter():
    meter = Meter()
    yield meter
    meter.close()


def test_queues_include_the_declared_the_consumed_and_the_forgotten(app, command):
    announce_worker(app, queues=["celery", "idle"])
    with Celery(broker=app.broker_url(), set_as_current=False) as other:
        other.send_task("proj.add", queue="typo")
        other.send_task("proj.add", queue="typo", countdown=3600)
    listed = json.loads(command("queues", "--json")[1])
    assert [(each["name"], each["ready"], each["parked"], each["workers"]) for each in listed] == [
        ("celery", 0, 0, 1),
        ("idle", 0, 0, 1),
        ("typo", 1, 1, 0),
    ]
    assert 0 <= listed[2]["age"] < 60
    assert re.search(r"typo +1 +1 ", command("queues")[1])


def test_top_shows_running_tasks_as_text(app, command):
    running = {
        "id": "id-1",
        "name": "[red]proj.\x1bslow",
        "argsrepr": "(1,)",
        "time_start": time.time() - 200,
    }
    announce_worker(app, active=[running], busy=1, concurrency=4)
    status, output = command("top")
    assert status == 0
    assert re.search(r"\[red\]proj\.\\x1bslow \(1,\) +3 min", output)
    assert re.search(r"celery@one +celery +1/4", output)


def test_a_garbled_heartbeat_hides_no_other_worker(app):
    app.broker.registry.heartbeat("garbled", b"[", 60)
    announce_worker(app)
    announce_worker(app)
    assert [each.hostname for each in app.monitor.workers()] == ["celery@one", "celery@one (2)"]


def test_a_result_that_cannot_be_read_is_shown_as_such(app):
    app.backend.set(app.backend.get_key_for_task("garbled"), b"\x80not json")
    assert app.monitor.task("garbled").state == "UNREADABLE"


def test_health_looks_at_this_host_unless_told_otherwise(app, command):
    host = socket.gethostname()
    announce_worker(app, "far@away", host="away", fetch_lag=45)
    assert command("health") == (1, f"No worker is running on {host}\n")
    announce_worker(app, f"near@{host}", host=host, started_at=1, heartbeat_at=2)
    announce_worker(app, f"near@{host}", host=host)
    assert command("health") == command("health", "-d", "near@%h") == (0, f"near@{host}: ok\n")
    assert command("health", "--all") == (1, "far@away: its fetch loop has not turned for 45 s\n")
    assert command("health", "--all", "--patience", "600")[0] == 0
    assert json.loads(command("health", "-d", "gone", "--json")[1])["problems"] == ["gone: it is not running"]


def test_counts_from_many_processes_add_up_and_outlast_a_full_pipe(meter):
    if not (child := os.fork()):
        meter.count("shared", "FAILURE", 2.0)
        meter.post(force=True)
        os._exit(0)
    os.waitpid(child, 0)
    names = [f"task.{number}" for number in range(5000)]
    for name in "shared", *names:
        meter.count(name, "SUCCESS", 0.5)
    report = [meter.report() for _ in range(20)][-1]
    assert report["tasks"].keys() == {"shared", *names}
    states, _, seconds = report["tasks"]["shared"]
    assert (states, seconds) == ({"SUCCESS": 1, "FAILURE": 1}, 2.5)
    assert [sum(point[place] for point in report["history"]) for place in (1, 2)] == [5002, 1]


def test_metrics_carry_counts_and_any_name(app, meter):
    name = 'a"b\\\nc'
    for runtime in 0.001, 0.2, 9999:
        meter.count(name, "SUCCESS", runtime)
    meter.waited("celery", 1.5)
    worker_id = announce_worker(app, "one", activity=meter.report())
    announce_worker(app, "two", schedule_lag=99)
    found = samples(exposition(app))
    assert found["potatoq_tasks_total", "SUCCESS", name, "one"] == 3
    assert found["potatoq_tasks_total", "FAILURE", name, "one"] == 0
    bucket = "potatoq_task_runtime_seconds_bucket"
    assert [found[bucket, bound, name, "one"] for bound in ("0.001", "0.25", "3600.0", "+Inf")] == [
        1,
        2,
        2,
        3,
    ]
    assert found["potatoq_queue_wait_seconds", "celery", "one"] == 1.5
    assert (found["potatoq_worker_healthy", "one"], found["potatoq_worker_healthy", "two"]) == (1, 0)
    assert ("potatoq_worker_healthy", "two") not in samples(exposition(app, worker_id))


def test_metrics_say_when_the_broker_is_down():
    with Celery(broker=f"redis://127.0.0.1:{free_port()}/0", set_as_current=False) as app:
        assert samples(exposition(app)) == {("potatoq_broker_up",): 0}


def test_the_docs_name_every_metric_and_the_alert_rules_no_other(app):
    exported = set(re.findall(r"# TYPE (\w+)", exposition(app).decode()))
    assert set(re.findall(r"`(potatoq_\w+)`", (ROOT / "docs/monitoring.md").read_text())) == exported
    [group] = yaml.safe_load((ROOT / "examples/monitoring/alerts.yml").read_text())["groups"]
    for rule in group["rules"]:
        assert set() < set(re.findall(r"potatoq_\w+", rule["expr"])) <= exported


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.0002, "<1 ms"), (0.9999, "1 s"), (2.54, "2.5 s"), (59.7, "1 min"), (3601, "1 h"), (90000, "1 d 1 h")],
)
def test_durations_read_naturally(seconds, text):
    assert words.duration(seconds) == text
