"""Short runs of the campaign. `python -m tests.faults` is the long one."""

import itertools

import pytest

from tests.faults import faults, rule_audit
from tests.faults.audit import Evidence
from tests.faults.campaign import Campaign
from tests.faults.cluster import Cluster, own_server
from tests.faults.load import Load
from tests.faults.workload import build
from tests.support.waiting import wait_until

BROKERS = ["sqlite", "redis", pytest.param("redis+cluster", marks=pytest.mark.long), "postgres", "amqp"]

# Added to the workers' project. Fires go out apart from their claims, twice or never, and a task is dropped.
SABOTAGE = """
import itertools, msgspec
from potatoq.core.storage.ports.queues import Settlement
from potatoq.core.storage.redis.broker.consumer import RedisConsumer as Consumer
from potatoq.core.storage.redis.broker.schedules import RedisScheduleStore as Store

commit, exchange, copies = Store.commit, Consumer.exchange, itertools.cycle([1, 2, 0])

def commit_apart(self, changes):
    for message in (each for change in changes for each in change.send):
        for _ in range(next(copies)):
            app.broker.queues.send([message])
    return commit(self, [msgspec.structs.replace(change, send=()) for change in changes])

def exchange_carelessly(self, settlement, limit):
    batch = exchange(self, settlement, limit)
    exchange(self, Settlement(done=[each for each in batch if b'-77"' in each.payload]), 0)
    return [each for each in batch if b'-77"' not in each.payload]

Store.commit, Consumer.exchange = commit_apart, exchange_carelessly
"""

# Likewise. Its first worker dies with finished and prefetched tasks in hand, and no journal is believed.
FORGETFUL = """
import os
from potatoq.core.storage.redis.broker.consumer import RedisConsumer as Consumer
from potatoq.core.run import journal

exchange, journal.replay = Consumer.exchange, lambda *_, **__: journal.Record()

def exchange_or_die(self, settlement, limit):
    if len(settlement.done) > 10 and not os.path.exists("died"):
        if exchange(self, type(settlement)(), 10):
            open("died", "w").close()
            os.killpg(0, 9)
    return exchange(self, settlement, limit)

Consumer.exchange = exchange_or_die
"""


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", BROKERS)
def test_each_fault_under_load_loses_and_doubles_nothing(tmp_path, kind):
    with own_server(kind, tmp_path) as (url, server), Cluster(tmp_path, url, server, rules=True) as cluster:
        kinds = faults.possible_on(cluster)
        report = Campaign(cluster, seed=1).run(kinds, len(kinds), tasks=3000)
    assert not report.problems, f"{report}\n{cluster.logs()}"
    assert len(report.evidence.confirmed) >= 3000
    assert len(report.evidence.fires()) >= 20


@pytest.mark.timeout(400)
@pytest.mark.parametrize("turns", [4, pytest.param(40, marks=pytest.mark.long)])
def test_three_schedulers_killed_and_frozen_in_turn_leave_no_gap(tmp_path, broker_url, turns):
    with Cluster(tmp_path, broker_url, pools=["-P solo -n same@host"] * 3) as cluster:
        campaign = Campaign(cluster, seed=2, pace=1.5)
        report = campaign.run([faults.kill_worker, faults.freeze_worker], turns, tasks=0)
    assert not report.problems, f"{report}\n{cluster.logs()}"
    assert len(report.evidence.fires()) >= 6 * turns


def test_the_audit_fails_when_promises_are_broken_on_purpose(tmp_path, redis_url):
    with Cluster(tmp_path, redis_url, pools=["-P solo"], extra_source=SABOTAGE) as cluster:
        wait_until(lambda: cluster.ledger.read_text().count("end fire-") >= 8, 90, cluster.logs)
        report = Campaign(cluster, seed=3).run([faults.freeze_worker], 1, tasks=100, patience=5)
    assert any(name.startswith("fire-") for name in report.problems["doubled"])
    assert any(name.startswith("fire-") for name in report.problems["lost"])
    assert any(name.endswith("-77") for name in report.problems["lost"])


def test_the_audit_fails_when_a_death_fails_more_than_it_must(tmp_path, redis_url):
    with Cluster(tmp_path, redis_url, pools=["-P solo"], extra_source=FORGETFUL) as cluster:
        Load(cluster.app, Evidence(), seed=4).send(1000)
        wait_until(lambda: cluster.hosts[0].worker.popen.poll(), 90, cluster.logs)
        report = Campaign(cluster, seed=4).run([faults.kill_worker], 1, tasks=0)
    assert report.problems.keys() >= {
        "of unknown outcome for no cause",
        "failed beyond one for each slot, and never started",
        "failed beyond one for each slot, and finished",
    }


def test_the_audit_fails_when_each_rule_is_broken(tmp_path, sqlite_url):
    with build(sqlite_url, sqlite_url, tmp_path / "ledger", rules=True) as app:
        together = ["limited-a-1", "limited-a-2", "late-a-3", "limited-b-4", "unique-a-5", "unique-a-6"]
        together += ["ordered-a-8", "ordered-a-7", "debounced-a-9", *(f"rated-a-{n}" for n in range(20, 26))]
        together += [f"fair-a-{number}" for number in range(30, 43)]
        for event, name in itertools.product(("start", "end"), together):
            app.note(event, name, at=1)
        app.note("batch", "batch-1", whose="batched-a-10,batched-b-11")
        for name in ("unique-a-5", "unique-a-6", "debounced-a-9"):
            app.backend.mark_as_done(name, name)
        app.backend.mark_as_done("debounced-a-12", "debounced-a-9")
        found = Evidence(confirmed={*together, "debounced-a-12", "unique-b-13"})
        found.ids["unique-b-13"] = app.tasks["ruled.unique"].delay("b", "unique-b-13").id
        found.read(tmp_path / "ledger", app.broker)
        problems = rule_audit.problems(found, app, slots=1)
    assert problems.pop("rows left in flow control")
    assert problems == {
        "over a Limit": ["late-a-3"],
        "over a Rate": ["rated-a-25"],
        "beside an equal call": ["unique-a-6"],
        "beside another of their order": ["ordered-a-7"],
        "out of order": ["ordered-a-7"],
        "left behind another tenant's flood": ["fair-a-42"],
        "batches too large or of mixed keys": ["batch-1"],
        "with a wrong result under a rule": [
            ("debounced-a-12", "SUCCESS", "debounced-a-9"),
            ("unique-b-13", "PENDING", None),
        ],
        "Unique keys left locked": ["b"],
    }
