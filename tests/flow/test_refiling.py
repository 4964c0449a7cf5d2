"""Calls that have been given other rules, and then retry or come back."""

from potatoq.core.flow.posting import Ruled
from potatoq.core.storage.ports.queues import QueueSpec, Requeue, Settlement
from potatoq.core.wire.envelope import unpack
from potatoq.flow import Batch, Debounce, Limit, Ordered, Unique


def deploy(rig, worker, *rules):
    """Returns the new task, and what the worker is granted once it has filed all that it holds again."""
    rig.app.tasks.pop("task")
    task = rig.task(*rules)
    calls = [rig.filing.refile(each, task._policy) for each in worker._drop("")]
    return task, worker.take(settlement=Settlement(requeued=calls))


def retry_batch(rig, worker, task):
    [message] = [unpack(each.delivery.payload) for each in worker.held.values()]
    call = task._policy.call(message.headers, None, None, "celery", 0)
    rig.posting.send([Ruled(QueueSpec("celery"), message, call=call, is_sequel=True)])
    return worker.finish()


def test_a_part_of_a_batch_that_retries_again_stays_first(rig):
    old, worker = rig.task(Ordered(), Batch(3, 0)), rig.worker()
    rig.send_all(old, "a1 a2 a3")
    assert worker.take() == retry_batch(rig, worker, old) == "a1+a2+a3"
    new, taken = deploy(rig, worker, Ordered(), Batch(2, 0))
    assert taken == retry_batch(rig, worker, new) == "a1+a2"


def test_unique_calls_free_their_keys_in_a_batch_whose_slot_dies(rig):
    worker = rig.worker()
    rig.send_all(rig.task(Unique()), "a1 b1 b2")
    assert worker.take() == "a1 b1"
    assert deploy(rig, worker, Batch(2, 0))[1] == "a1+b1"
    [batch] = worker._drop("")
    worker.take(0, Settlement(requeued=[Requeue(batch, batch.payload)]))
    assert sorted(worker.drain().split()) == ["a1+b1", "b2=b1"]
    assert rig.leftovers() == []


def test_a_unique_call_frees_its_key_when_its_retry_gives_way_under_debounce(rig):
    old, worker = rig.task(Unique()), rig.worker()
    rig.send_all(old, "a1")
    rig.send_all(old, "a2", ignore_result=True)
    assert worker.take() == "a1"
    new, _ = deploy(rig, worker, Debounce(1))
    rig.send(new, "a1", "a", eta=60, is_retry=True)
    assert worker.finish() == ""
    rig.send_all(new, "a3")
    rig.now += 1
    assert worker.drain() == "a3 a1=a3"
    assert rig.leftovers() == []


def test_a_retry_that_is_filed_again_stays_ahead_of_the_rest_of_its_old_batch(rig):
    old, worker = rig.task(Ordered(), Batch(2, 0)), rig.worker()
    rig.send_all(old, "a1 a2")
    assert worker.take() == retry_batch(rig, worker, old) == "a1+a2"
    new, taken = deploy(rig, worker, Ordered())
    rig.send(new, "a1", is_retry=True)
    assert taken == worker.finish() == "a1"
    assert deploy(rig, worker, Ordered(), Limit(1))[1] == "a1"
