"""What each rule decides. The decision is the same code on every store, so these run in memory."""

from collections import Counter

import pytest

from potatoq.core.flow.rows import Known
from potatoq.core.storage.memory.flow import MemorySession
from potatoq.exceptions import StorageError
from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique


@pytest.fixture(autouse=True)
def nothing_stays_behind(rig):
    yield
    rig.steering.remove(["celery", "other"])
    for worker in rig.workers:
        while worker.drain(100) or set(worker.queues) & set(worker.ledger.last.root.ready):
            pass
    assert rig.leftovers() == []
    assert not rig.store.claims


def test_a_limit_holds_for_each_key_and_others_pass(rig):
    one, two = rig.worker(), rig.worker()
    rig.send_all(rig.task(Limit(2, key="a")), "a1 a2 a3 a4 b1")
    assert one.take(1) == "a1"
    assert two.take() == "b1 a2"
    assert rig.steering.waiting() == [("celery", "task", "Limit task(a)", "a", 2)]
    assert one.finish() == "a3"
    two.die()
    assert one.take() == "a4"


def test_a_named_limit_is_shared_and_a_queue_with_no_worker_takes_no_place(rig):
    first, second = (rig.task(Limit(1, name="db"), name=name) for name in ("first", "second"))
    rig.send_all(first, "x1 x2", queue="other")
    rig.send_all(second, "a1 a2")
    worker, other = rig.worker(), rig.worker("other")
    assert worker.take() == "a1"
    assert other.take() == ""
    assert worker.finish() == "a2"
    assert worker.finish() == ""
    assert other.take() == "x1"


def test_a_higher_priority_goes_first_however_long_others_have_waited(rig):
    task, worker = rig.task(Limit(1)), rig.worker()
    rig.send_all(task, "a1 a2 a3", priority=5)
    assert worker.take() == "a1"
    rig.send(task, "urgent", priority=0)
    assert worker.drain() == "urgent a2 a3"


def test_a_limit_changes_at_once(rig):
    rig.send_all(rig.task(Limit(1, key="a", name="db")), "a1 a2 a3 a4 a5")
    worker = rig.worker()
    worker.consumer.declare(["task"], [rig.app.tasks["task"]._policy])
    assert worker.take() == "a1"
    rig.steering.set_limit("db", 3, [])
    assert worker.take() == "a2 a3"
    rig.steering.set_limit("db", None, [])
    assert worker.finish("a1 a2") == ""
    assert worker.finish() == "a4"
    with pytest.raises(LookupError, match="Did you mean 'db'"):
        rig.steering.set_limit("dbb", 1, [])
    with pytest.raises(LookupError, match="whole number"):
        rig.steering.set_limit("db", "1/s", [])


def test_a_retry_stays_first_in_order_and_holds_no_other_place(rig):
    task, worker = rig.task(Ordered(key="a"), Limit(1)), rig.worker()
    rig.send_all(task, "a1 a2 b1")
    assert worker.take() == "a1"
    rig.send(task, "a1", "a", eta=60, is_retry=True)
    assert worker.drain() == "b1"
    rig.now += 60
    assert worker.drain() == "a1 a2"


def test_order_spans_tasks_queues_and_priorities(rig):
    first, second = (rig.task(Ordered(name="log"), name=name) for name in ("first", "second"))
    rig.send(first, "1", priority=9)
    rig.send(second, "2", queue="other")
    rig.send(first, "3", priority=0)
    worker, other = rig.worker(), rig.worker("other")
    assert worker.take() == "1"
    worker.give_back()
    assert (other.drain(), worker.drain(), other.drain(), worker.drain()) == ("", "1", "2", "3")


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_retry_that_will_never_run_lets_the_next_go(rig, ending):
    task, worker = rig.task(Ordered()), rig.worker()
    rig.send_all(task, "a1 a2")
    worker.take()
    rig.send(task, "a1", eta=3600, is_retry=True, expires=10 if ending == "expired" else 10**5)
    assert worker.drain() == ""
    rig.now += 10
    if ending == "revoked":
        rig.revoke("a1")
    assert worker.drain() == f"a1:{ending} a2"


def test_a_first_try_joins_the_order_when_it_is_due(rig):
    task, worker = rig.task(Ordered()), rig.worker()
    rig.send(task, "later", eta=5)
    rig.send(task, "now")
    assert rig.steering.depths()["celery"].parked == 1
    assert worker.drain() == "now"
    rig.now += 5
    assert worker.drain() == "later"


def test_a_rate_saves_nothing_up_and_counts_only_starts(rig):
    task, worker = rig.task(Rate("2/m")), rig.worker()
    rig.send_all(task, "a1 a2 a3 a4 a5 a6 a7")
    rig.now += 3600
    assert worker.take(starts=False) == "a1 a2"
    rig.now += 600
    assert rig.worker().take() == ""
    worker.give_back()
    rig.revoke("a1")
    assert worker.drain() == "a1:revoked a2 a3"
    rig.now += 59.9
    assert worker.drain() == ""
    assert worker.consumer.next_step_at(has_room=True) == pytest.approx(rig.now + 0.1, abs=0.2)
    rig.now += 0.3
    assert worker.take() == "a4 a5"
    rig.now += 3
    assert worker.take() == ""
    rig.now += 60.2
    assert worker.take() == "a6 a7"  # though the others still run


def test_keys_take_turns_by_weight(rig):
    task, worker = rig.task(Fair(key="a", weight=lambda key: 3 if key == "b" else 1)), rig.worker()
    rig.send_all(task, [f"{key}{number}" for key in "ab" for number in range(100)])
    assert Counter(each[0] for each in worker.take(40).split()) == {"a": 10, "b": 30}
    rig.send_all(task, "c1")
    assert "c1" in worker.take(5)


def test_a_tenant_with_many_keys_gets_one_turn_at_a_shared_gate(rig):
    task, worker = rig.task(Limit(1, key="b"), Limit(1), Fair(key="a")), rig.worker()
    for number in range(200):
        rig.send(task, f"a{number}", "a", number)
    assert worker.take() == "a0"
    for number in range(3):
        rig.send(task, f"b{number}", "b", "same")
    order = worker.drain().split()
    assert order.index("b2") < 9


def test_an_equal_call_follows_the_one_that_waits_runs_or_retries(rig):
    task, worker = rig.task(Unique()), rig.worker()
    rig.send_all(task, "a1 a2 b1")
    rig.send_all(task, "a3", ignore_result=True)
    assert worker.take() == "a1 b1"
    rig.send_all(task, "a4")
    rig.send(task, "a1", "changed", eta=5, is_retry=True)
    assert worker.drain() == ""
    rig.send_all(task, "a5 b2")
    assert worker.drain() == "b2"
    rig.now += 5
    assert worker.drain() == "a1 a2=a1 a4=a1 a5=a1"
    rig.send_all(task, "a6")
    assert worker.drain() == "a6"


def test_a_key_is_free_once_its_call_starts_if_so_asked(rig):
    task, worker = rig.task(Unique(until="started")), rig.worker()
    rig.send_all(task, "a1 a2")
    assert worker.take() == "a1"
    rig.send_all(task, "a3 a4")
    assert worker.take() == "a3"
    assert worker.finish("a3") == "a4=a3"
    assert worker.finish("a1") == "a2=a1"


@pytest.mark.parametrize("ending", ["revoked", "expired", "purged", "lost"])
def test_a_unique_key_is_freed_however_its_call_ends(rig, ending):
    task, worker = rig.task(Unique()), rig.worker()
    rig.send(task, "first", eta=0 if ending == "lost" else 100, expires=5 if ending == "expired" else 1000)
    worker.take()
    rig.now += 5
    if ending == "revoked":
        rig.revoke("first")
    elif ending == "purged":
        assert rig.steering.remove(["celery"]) == 1
    elif ending == "lost":
        worker.die()
    rig.send(task, "second")
    assert "second" in worker.drain().split()


def test_a_debounced_call_runs_once_the_sends_stop_or_have_gone_on_too_long(rig):
    task, worker = rig.task(Debounce(10, key="a", max_wait=25)), rig.worker()
    for number in range(3):
        rig.send_all(task, f"a{number}")
        rig.now += 8
        assert worker.take() == ""
    rig.now += 1
    assert worker.take() == "a2"
    rig.send_all(task, "a3")
    assert worker.drain() == "a0=a2 a1=a2"
    rig.now += 10
    assert worker.take() == "a3"


def test_a_debounced_call_that_comes_back_gives_way_to_a_newer_one(rig):
    task, worker = rig.task(Debounce(10, max_wait=15)), rig.worker()
    rig.send_all(task, "a1")
    rig.now += 10
    assert worker.take() == "a1"
    rig.send_all(task, "a2")
    worker.give_back()
    rig.now += 5
    assert worker.take() == "a2"
    rig.send(task, "a2", eta=60, is_retry=True)
    assert worker.drain() == ""
    rig.send_all(task, "a3")
    rig.now += 10
    assert worker.take() == "a3"
    rig.send_all(task, "a4")
    rig.send(task, "a3", eta=60, is_retry=True)
    rig.now += 10
    assert worker.drain() == "a4 a1=a4 a2=a4 a3=a4"


def test_a_batch_goes_when_it_is_full_or_old_and_takes_one_place(rig):
    task = rig.app.task(name="task", flow=[Batch(3, 10, key=lambda key: key), Limit(2)], shared=False)(list)
    worker = rig.worker()
    rig.send_all(task, "a1 b1 a2")
    assert worker.take() == ""
    rig.now += 5
    rig.send_all(task, "a3 a4 a5 a6 a7 a8 a9")
    rig.revoke("a5")
    assert worker.take(1) == "a1+a2+a3"
    worker.give_back()
    assert worker.drain() == "a1+a2+a3 a4 a5:revoked a6+a7+a8"
    rig.now += 5
    assert worker.drain() == "b1"
    rig.now += 5
    assert worker.drain() == "a9"


def test_a_purge_spares_other_queues_and_what_is_held(rig):
    task, worker = rig.task(Ordered()), rig.worker("celery", "other")
    rig.send_all(task, [f"a{number}" for number in range(2500)])
    rig.send(task, "kept", queue="other")
    rig.send(task, "later", eta=100)
    assert worker.take() == "a0"
    assert rig.steering.remove(["celery"]) == 2500
    assert worker.drain() == "kept"


def test_a_send_that_is_repeated_after_a_lost_reply_arrives_once(rig, monkeypatch):
    task, post = rig.task(Unique()), rig.store.post

    def lose_reply(sent):
        post(sent)
        raise StorageError("lost")

    messages = rig.messages(task, "a1")
    messages[0].claims = True
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(rig.store, "post", lose_reply)
        rig.posting.send(messages)
    worker = rig.worker()
    assert worker.drain() == "a1"
    rig.posting.send(messages)
    assert worker.drain() == ""


@pytest.mark.parametrize(
    "rules",
    [[Limit(1, key="a")], [Fair(key="b"), Limit(1, key="a")], [Fair(key="b"), Limit(2), Rate("500/s")]],
    ids=["behind one key", "keys behind one key", "keys behind two gates"],
)
def test_the_next_call_costs_the_same_however_many_wait(rig, monkeypatch, rules):
    task, worker, read, sizes = rig.task(*rules), rig.worker(), MemorySession.read, []

    def counting(session, keys):
        sizes.extend(len(each or "") + 100 for each in read(session, keys))
        return read(session, keys)

    monkeypatch.setattr(MemorySession, "read", counting)
    costs = []
    for first, last in (0, 300), (300, 6000):
        rig.posting.send([rig.messages(task, f"a{each}", "a", each)[0] for each in range(first, last)])
        for _ in range(10):
            worker.finish()
        sizes.clear()
        for _ in range(50):
            worker.ledger._known = Known()  # as when another worker had the last step
            assert worker.finish(room=1)
        costs.append(sum(sizes))
    assert costs[1] < 2.5 * costs[0]  # for twenty times the calls


@pytest.mark.parametrize(
    "rules",
    [
        [Limit(1, key="a")],
        [Ordered(key="a"), Limit(1, key="b")],
        [Fair(key="a"), Limit(2, key="a"), Rate("9999/s")],
        [Rate("9999/s")],
        [Unique()],
    ],
    ids=lambda rules: "+".join(type(each).__name__ for each in rules),
)
def test_a_step_takes_few_round_trips_for_many_calls(rig, monkeypatch, rules):
    task, worker, read, trips = rig.task(*rules), rig.worker(), MemorySession.read, []
    monkeypatch.setattr(MemorySession, "read", lambda *args: trips.append(1) or read(*args))
    for first, last in (0, 2000), (2000, 2100), (2100, 2200):
        rig.posting.send([rig.messages(task, str(each), each % 100, each)[0] for each in range(first, last)])
        trips.clear()
        worker.ledger._known = Known()
        assert len(worker.finish().split()) == 100
    assert len(trips) < 20


def test_a_failover_that_undoes_a_settlement_leaves_no_key_locked(rig):
    task, worker = rig.task(Ordered()), rig.worker()
    rig.send_all(task, "a1 a2")
    assert worker.take() == "a1"
    replica = dict(rig.store.rows)
    assert worker.finish(room=0) == ""
    rig.store.rows = replica
    rig.now += 10
    assert worker.drain() == "a1 a2"


def test_a_worker_that_has_not_yet_heard_of_a_revocation_keeps_the_order(rig):
    task, informed, other = rig.task(Ordered()), rig.worker(), rig.worker()
    other.ledger._is_revoked = None
    rig.send_all(task, "a1 a2")
    rig.send(task, "late", eta=5)
    assert informed.take() == "a1"
    rig.revoke("late")
    rig.now += 5
    informed.take(0)
    assert other.drain() == ""


def test_queues_that_share_a_limit_take_turns(rig):
    task, busy, other = rig.task(Limit(1, name="db")), rig.worker(), rig.worker("other")
    rig.send_all(task, "a1 a2 a3 a4 a5")
    rig.send_all(task, "x1 x2", queue="other")
    assert (busy.take(), other.take()) == ("a1", "")
    assert (busy.finish(), other.take()) == ("a2", "")
    assert (busy.finish(), other.take()) == ("", "x1")
    assert (other.finish(room=0), busy.take(), other.take()) == ("", "a3", "")

    assert busy.finish() == ""  # for a moment only, since the other has no room
    rig.now += 0.5
    assert busy.drain() == "a4 a5"


def test_a_claim_on_a_shared_limit_does_not_hold_up_a_higher_priority(rig):
    task, busy, other = rig.task(Limit(1, name="db")), rig.worker(), rig.worker("other")
    rig.send_all(task, "a1 a2 a3", priority=0)
    rig.send_all(task, "x1", queue="other", priority=9)
    assert (busy.take(), other.take(), busy.finish(), other.take()) == ("a1", "", "a2", "")
    assert (busy.drain(), other.take()) == ("a3", "x1")


def test_a_call_that_needs_two_busy_limits_gets_its_turn(rig):
    first, second = Limit(1, name="first"), Limit(1, name="second")
    worker = rig.worker()
    rig.send_all(rig.task(first, name="a"), [f"a{number}" for number in range(20)])
    rig.send_all(rig.task(second, name="b"), [f"b{number}" for number in range(20)])
    assert worker.take() == "a0 b0"
    rig.send(rig.task(first, second, name="both"), "both")
    for _ in range(6):
        if worker.finish(next(iter(worker.held))) == "both":
            break
    assert list(worker.held) == ["both"]


@pytest.mark.parametrize("rate_is", ["used up", "set to zero"])
def test_no_place_is_kept_for_a_call_whose_other_rule_stays_shut(rig, rate_is):
    db, crm, worker = Limit(1, name="db"), Rate("1/h", name="crm"), rig.worker()
    rig.send_all(rig.task(db, name="plain"), "a1 a2 a3 a4")
    assert worker.take() == "a1"
    rig.send_all(rig.task(db, crm, name="both"), "b1")
    assert worker.take() == ""
    if rate_is == "used up":
        rig.send_all(rig.task(crm, name="rated"), "c1")
        assert worker.take() == "c1"
    else:
        worker.finish(room=0)
        rig.steering.set_limit("crm", "0/h", ["Rate crm"])
    assert worker.drain() == "a2 a3 a4"
    rig.steering.set_limit("crm", None, ["Rate crm"])
    rig.now += 3700
    assert worker.drain() == "b1"


def test_a_running_call_keeps_its_unique_key_past_its_expiry(rig):
    task, worker = rig.task(Unique()), rig.worker()
    rig.send(task, "first", expires=5)
    assert worker.take() == "first"
    rig.now += 10
    rig.send(task, "second")
    assert worker.take() == ""
    assert worker.drain() == "second=first"


def test_calls_that_followed_one_that_has_expired_run_once(rig):
    task, worker = rig.task(Unique()), rig.worker()
    rig.send(task, "first", expires=5)
    rig.send(task, "second")
    rig.send(task, "third")
    rig.now += 10
    assert worker.drain() == "first:expired second third=second"


@pytest.mark.parametrize("is_quiet", [False, True])
def test_a_call_that_is_sent_once_an_equal_one_has_returned_runs_itself(rig, is_quiet):
    task, worker, other = rig.task(Unique()), rig.worker(), rig.worker()
    rig.send(task, "first")
    assert worker.take() == "first"
    worker.held["first"].runtime = 2
    for name in "during", "after":
        rig.now += 1.5
        rig.send(task, name, ignore_result=is_quiet)
        assert other.take() == ""
    assert worker.drain() == ("after" if is_quiet else "during=first after")


def test_after_a_failed_rollback_merged_calls_still_follow(rig):
    def fail(held):
        raise StorageError("down")

    task, worker = rig.task(Unique(), Limit(1)), rig.worker()
    rig.send_all(task, "a1 a2 a3")
    with pytest.raises(StorageError):
        rig.steering.remove(["celery"], fail)
    assert worker.take() == "a1"
    assert worker.drain() == "a2=a1 a3=a1"


def test_revoking_a_stamp_lets_the_calls_behind_its_retry_go(rig):
    task, worker = rig.task(Ordered()), rig.worker()
    rig.send_all(task, "a1 a2")
    worker.take()
    rig.send(task, "a1", eta=3600, is_retry=True, stamped_headers=["job"], job="import")
    assert worker.drain() == ""
    rig.revoke("stamp:job=import")
    assert worker.drain() == "a1:revoked a2"


def test_a_queue_is_as_old_as_the_next_call_that_could_start(rig):
    task, worker, sent_at = rig.task(Limit(1)), rig.worker(), rig.now
    rig.send_all(task, "a1 a2")
    rig.now += 30
    assert rig.steering.depths()["celery"].oldest == sent_at
    worker.take()
    assert rig.steering.depths()["celery"].oldest is None
    worker.finish(room=0)
    assert rig.steering.depths()["celery"].oldest == sent_at


def test_one_id_for_two_unique_calls_leaves_neither_key_locked(rig):
    task, worker = rig.task(Unique()), rig.worker()
    for key in "ab":
        rig.send(task, "same", key)
    assert worker.drain() == "same same"
    rig.send_all(task, "a1 b1")
    assert worker.drain() == "a1 b1"
