"""Living beside a Celery beat that was left running, and taking over from one that was stopped."""

import subprocess
import sys
import textwrap
from datetime import UTC, datetime

from tests.scheduler.cluster import instant, times

SCHEDULE = {"job": {"schedule": "*/10 * * * *", "args": [1]}, "other": {"schedule": "@hourly", "args": [2]}}


def beat_sends(cluster, worker, *args):
    """Returns the reason for which the worker drops beat's message."""
    worker.app.send_task("ping", args, headers={"celery_beat_task": True}, queue="beat's")
    return worker.execute(*cluster.sent("beat's"))


def test_an_entry_stands_down_while_beat_sends_it_and_takes_over_at_the_fire_that_beat_misses(
    cluster, caplog
):
    worker = cluster.start(SCHEDULE)
    cluster.run("08:10:01")
    assert "already sent" in beat_sends(cluster, worker, 1)
    assert "'job' stands down" in caplog.text
    assert [("stands down" in (each.reason or "")) for each in worker.app.schedules.list()] == [True, False]
    for time in "08:19:58", "08:30:20":
        cluster.run(time)
        assert beat_sends(cluster, worker, 1) is None
    cluster.run("08:40:59")
    assert times(cluster.sent()) == ["08:10:00"]
    cluster.run("08:50")
    assert times(cluster.sent()) == ["08:40:00", "08:50:00"]


def test_a_run_that_beat_sends_first_is_not_sent_again(cluster):
    worker = cluster.start(SCHEDULE)
    cluster.run("08:09:59")
    assert beat_sends(cluster, worker, 1) is None
    cluster.run("08:19")
    assert cluster.sent() == []


def test_a_beat_message_that_matches_no_entry_simply_runs(cluster):
    worker = cluster.start(SCHEDULE)
    cluster.run("08:10:01")
    assert beat_sends(cluster, worker, 3) is None
    cluster.run("08:20")
    assert times(cluster.sent()) == ["08:10:00", "08:20:00"]


def test_the_last_runs_of_a_stopped_beat_are_taken_over(cluster, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "celerybeat-schedule"
    if not list(path.parent.glob("celerybeat-schedule*")):
        program = f"""
            from datetime import UTC, datetime
            import celery.beat

            app = celery.Celery(broker="memory://")
            app.conf.beat_schedule = dict.fromkeys(("job", "other", "new"), dict(task="ping", schedule=600))
            beat = celery.beat.PersistentScheduler(app, schedule_filename={str(path)!r})
            beat.schedule["job"].last_run_at = datetime(2030, 1, 7, 7, 50, 0, 30, UTC)
            beat.schedule["other"].last_run_at = datetime(2030, 1, 7, 8, 0, 0, 30, UTC)
            beat.schedule["new"].last_run_at = datetime(2030, 1, 7, 8, 0, 10, tzinfo=UTC)
            beat.schedule["job"].total_run_count = beat.schedule["other"].total_run_count = 1
            beat.close()
        """
        subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, cwd=path.parent)
    cluster.now = instant("08:00:30")
    app = cluster.app(SCHEDULE | {"new": {"schedule": 600}}, beat_first_look_back=60)
    assert app.schedules.import_beat(path).keys() == {"job", "other"}
    assert app.schedules.last_runs()["other"] == datetime(2030, 1, 7, 8, 0, 0, 30, UTC)
    assert "new" not in app.schedules.last_runs(), "beat never sent it"
    cluster.start(app)
    assert [run.periodic for run in cluster.sent()] == ["job"]
    assert "job" not in app.schedules.import_beat(path), "a cursor never moves back"
