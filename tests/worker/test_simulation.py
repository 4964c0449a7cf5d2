"""Workers under faults, with default settings. A failure replays from the seed in the test's name."""

import logging
import math
import random

import pytest

from potatoq.core.flow.step import Step
from potatoq.core.flow.waitlists import Waitlists
from potatoq.core.flow.watermarks import Watermarks
from potatoq.core.recovery import liveness
from potatoq.core.recovery.rescue import Claim, Rescue
from potatoq.core.run import failures
from potatoq.core.run.admission import Admission
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.fetcher import Fetcher
from potatoq.core.run.rate_limits import RateLimits
from potatoq.core.run.workload import Workload
from potatoq.core.storage.ports.queues import Settlement
from potatoq.core.wire.task import DEATHS_HEADER
from tests.worker.simulation import audit, network
from tests.worker.simulation.rules import RuledWorld, StreamWorld
from tests.worker.simulation.world import FAULTS, World


@pytest.fixture
def simulate(tmp_path_factory, caplog):
    caplog.set_level(logging.CRITICAL, "celery.app.trace")
    caplog.handler.setLevel(logging.ERROR)  # which the line above has raised too

    def run(seed, faults=None, kind=World):
        with pytest.MonkeyPatch.context() as monkeypatch:
            world = kind(seed, tmp_path_factory.mktemp("hosts"), monkeypatch)
            try:
                world.run(faults or world.draw.choices(FAULTS, k=6))
            finally:
                world.close()
        crashes = [each for each in caplog.records if each.exc_info or each.levelno == logging.CRITICAL]
        assert not crashes, "a thread of a worker failed"
        return world

    return run


@pytest.mark.parametrize("fault", FAULTS)
def test_the_promises_hold_through_each_fault(simulate, fault):
    world = simulate(random.Random(fault).randrange(1000), [fault] * 3)
    assert audit.breaches(world) == []
    assert world.faults[fault]


@pytest.mark.parametrize("seed", range(4))
def test_with_no_fault_tasks_start_in_order_and_none_waits_for_a_free_slot(simulate, seed):
    world = simulate(seed, [None] * 3)
    assert audit.breaches(world) == []
    assert all(len(task.starts) == 1 for task in world.tasks.values())


@pytest.mark.parametrize(
    "seed", [*range(1, 17), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(17, 500))]
)
def test_the_promises_hold_through_faults_that_overlap(simulate, seed):
    assert audit.breaches(simulate(seed)) == []


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 60))]
)
def test_a_pause_holds_through_faults(simulate, seed):
    assert audit.breaches(simulate(seed, ["pause"] * 3)) == []


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 300))]
)
def test_flow_rules_hold_through_faults_that_overlap(simulate, seed):
    assert simulate(seed, kind=RuledWorld).all_breaches() == []


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 200))]
)
def test_order_holds_through_faults_for_calls_that_are_sent_by_name(simulate, seed):
    assert simulate(seed, kind=StreamWorld).all_breaches() == []


def _stand_in_blindly(self, holder_id, number, seqs, stand_in=Watermarks.stand_in):
    stand_in(self, holder_id, number, [])


@pytest.mark.parametrize(
    ("method", "fake"), [("hold_back", lambda *_: None), ("stand_in", _stand_in_blindly)]
)
def test_the_audit_notices_a_call_that_passes_one_on_its_way(simulate, monkeypatch, method, fake):
    monkeypatch.setattr(Watermarks, method, fake)
    worlds = (simulate(seed, ["kill_with_folder"] * 2, StreamWorld) for seed in range(50))
    assert any("order was broken" in each[0] for world in worlds for each in world.all_breaches())


@pytest.mark.parametrize(
    ("owner", "method", "breach"),
    [
        (Waitlists, "hold", "limit was"),
        (Waitlists, "_count_start", "rate was"),
        (Step, "_let_next_go", "locked"),
    ],
)
def test_the_audit_notices_a_flow_rule_that_is_broken(simulate, monkeypatch, owner, method, breach):
    monkeypatch.setattr(owner, method, _ignore)
    monkeypatch.setattr(RuledWorld, "_is_at_rest", World._is_at_rest)
    found = (each[0] for seed in range(50) for each in simulate(seed, [None] * 2, RuledWorld).all_breaches())
    assert any(breach in each for each in found)


def test_a_seed_replays(simulate):
    first, second = (simulate(7, ["bad_network", "bad_rescue"]) for _ in range(2))
    assert repr(first.tasks) == repr(second.tasks)
    assert first.faults == second.faults


def _reversed_start(self, *args, start=Workload.start):
    self.ready.reverse()
    return start(self, *args)


def _trusting_verdict(holder, has_all_writes, verdict=liveness.Verdict):
    return verdict(holder, True)


def _doubting_verdict(holder, has_all_writes, verdict=liveness.Verdict):
    return verdict(holder, False)


def _drop_outcomes(self, finished, record):
    self._settle(Settlement(done=finished))


def _undercount(headers):
    return headers.get(DEATHS_HEADER, -1) + 1


def _ignore(*args):
    return None


# The safeguard that is removed, the fault that it guards against, and what the audit then finds.
SABOTAGE = {
    "the broker's journal": (network.Journal, "append", _ignore, "kill_with_folder", "started twice"),
    "doubt of a silent host": (liveness, "Verdict", _trusting_verdict, "lose_host", "started twice"),
    "trust in a close": (liveness, "Verdict", _doubting_verdict, "kill_with_folder", "never started"),
    "results in the journal": (Rescue, "_keep_outcomes", _drop_outcomes, "kill", "vanished"),
    "patience": (liveness.Liveness, "_is_dead", lambda *args: True, "freeze", "too soon"),
    "haste": (liveness, "CLOSED_FOR", 2.0, "kill_with_folder", "not settled in time"),
    "ownership": (WorkerContext, "first_owned", lambda context: -math.inf, "reset_and_silence", "replaced"),
    "the claim": (Claim, "take", lambda self: True, "bad_rescue", "errbacks were called twice"),
    "the count of deaths": (failures, "deaths_with_this", _undercount, "poison", "over five times"),
    "revocation": (Admission, "check", _ignore, "revoke", "revoked task started"),
    "pauses": (Fetcher, "_heed_pauses", _ignore, "pause", "paused queue"),
    "the rate limit": (RateLimits, "spacing", lambda self, task: 0.1 * (task == "limited"), None, "rate"),
    "order": (Workload, "start", _reversed_start, None, "out of order"),
}


@pytest.mark.parametrize("safeguard", SABOTAGE)
def test_the_audit_notices_a_safeguard_that_is_removed(simulate, monkeypatch, safeguard):
    *change, fault, breach = SABOTAGE[safeguard]
    monkeypatch.setattr(*change)
    found = (each[0] for seed in range(150) for each in audit.breaches(simulate(seed, [fault] * 3)))
    assert any(breach in each for each in found)
