"""Brokers with nowhere to keep claims: `beat_store_url`, a lone beat, or a loud warning."""

import logging
import threading
import uuid

import pytest

from potatoq.exceptions import StorageError
from potatoq.scheduler import Scheduler
from potatoq.scheduler.relay import RelayedStore
from tests.scheduler.cluster import Cluster, times

EVERY_10 = {"tick": {"schedule": 10}}


class FileCluster(Cluster):
    """On kombu's filesystem transport."""

    def app(self, *args, **settings):
        folder = str(self.folder)
        options = {"data_folder_in": folder, "data_folder_out": folder, "control_folder": f"{folder}/control"}
        defaults = {"broker_transport_options": options, "beat_schedule_filename": f"{folder}-beat"}
        return super().app(*args, **defaults | settings)


@pytest.fixture
def files(tmp_path, monkeypatch):
    with FileCluster("filesystem://", monkeypatch) as cluster:
        cluster.folder = tmp_path / uuid.uuid4().hex
        cluster.folder.mkdir()
        yield cluster


def sent_times(cluster):
    """The transport's order is by the millisecond, so the end marker may overtake."""
    threading.Event().wait(0.005)
    return sorted(times(cluster.sent()))


def test_a_worker_says_loudly_that_nothing_will_run(files, caplog):
    stop = threading.Event()
    stop.set()
    Scheduler(files.app(), "quiet").run(stop)
    assert caplog.records == []
    app = files.app(EVERY_10)
    Scheduler(app, "loud").run(stop)
    [record] = caplog.records
    assert (record.levelno, "beat_store_url" in record.getMessage()) == (logging.CRITICAL, True)
    assert "beat_store_url" in app.schedules.listing().unreachable


def test_workers_claim_in_the_store_that_is_named(files, broker_url):
    first, second = (files.start(EVERY_10, beat_store_url=broker_url) for _ in range(2))
    files.run(20)
    first.stop()
    files.run(10)
    second.app.schedules.pause("tick")
    files.run(10)
    assert sent_times(files) == ["08:00:10", "08:00:20", "08:00:30"]


def test_a_lone_beat_keeps_its_claims_in_a_file(files):
    schedule = EVERY_10 | {"alone": {"schedule": 10, "overlap": False}}
    for _ in range(2):
        beat = files.start(schedule, beat=True)
        files.run(15)
        beat.stop()
    assert sent_times(files) == ["08:00:10", "08:00:20", "08:00:30"]
    alone, tick = beat.app.schedules.list()
    assert "needs beat_store_url" in alone.reason
    assert tick.last_sent.second == 30


def test_an_outage_of_the_broker_claims_nothing(files, sqlite_url, monkeypatch):
    worker = files.start(EVERY_10, beat_store_url=sqlite_url)

    def refuse(*_):
        raise StorageError("down")

    with monkeypatch.context() as outage:
        outage.setattr(worker.app.write_broker.queues, "depth", refuse)
        files.jump("08:00:25")
    files.jump(1)
    assert sent_times(files) == ["08:00:10", "08:00:20"]


def test_a_claim_whose_reply_is_lost_is_still_sent_once(files, sqlite_url, monkeypatch):
    worker = files.start(EVERY_10, beat_store_url=sqlite_url)
    inner = worker.store._store._store
    commit = inner.commit

    def lose_the_reply(changes):
        monkeypatch.setattr(inner, "commit", commit)
        commit(changes)
        raise StorageError("connection reset")

    monkeypatch.setattr(inner, "commit", lose_the_reply)
    files.jump("08:00:10")
    files.run("08:00:20", every=1)
    assert sent_times(files) == ["08:00:10", "08:00:20"]


def test_the_named_store_is_used_even_if_the_broker_has_its_own(cluster, tmp_path):
    worker = cluster.start(EVERY_10, beat_store_url=f"sqlite:///{tmp_path}/claims.sqlite3")
    cluster.run(20)
    assert times(cluster.sent()) == ["08:00:10", "08:00:20"]
    assert worker.app.schedules.get("tick").last_sent.second == 20
    assert cluster.app(EVERY_10).schedules.get("tick").last_sent is None


def test_naming_the_broker_itself_keeps_claim_and_send_one_step(local_cluster):
    worker = local_cluster.start(EVERY_10, beat_store_url=local_cluster.url)
    assert not isinstance(worker.store._store, RelayedStore)


def test_a_run_that_the_broker_fails_on_is_marked_and_can_be_backfilled(files, sqlite_url, monkeypatch):
    worker = files.start(EVERY_10, beat_store_url=sqlite_url)

    def fail(messages):
        raise StorageError("connection reset")

    with monkeypatch.context() as outage:
        outage.setattr(worker.app.write_broker.queues, "send", fail)
        files.jump("08:00:10")
    files.jump(1)
    [run] = worker.app.schedules.history("tick")
    assert (run.outcome, sent_times(files)) == ("UNCERTAIN", [])
    worker.app.schedules.backfill("tick", run.fire_time, run.fire_time)
    assert sent_times(files) == ["08:00:10"]
