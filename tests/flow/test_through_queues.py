"""Ordered calls from a sender that lacks the task, with workers that the test plays by hand."""

import time
from contextlib import suppress

import pytest

from potatoq import Potatoq
from potatoq.core.errors import StorageError
from potatoq.core.flow.consumer import FlowConsumer
from potatoq.core.flow.deliveries import is_granted
from potatoq.core.flow.holdings import FlowHoldings
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.records import READERS, Readers
from potatoq.core.run.filing import Filing
from potatoq.core.storage.ports.queues import Holder, Outgoing, QueueSpec, Requeue, Settlement
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.serializers import Decoder
from potatoq.core.wire.task import SENT_HEADER
from potatoq.flow import Ordered
from tests.support.waiting import wait_until

on_each_broker = pytest.mark.parametrize(
    "fleet", ["memory", "sqlite", "postgres_schema", "redis", "redis_cluster", "amqp"], indirect=True
)


class Fleet:
    def __init__(self, url, options):
        self.app = Potatoq("proj", broker=url, backend="disabled", set_as_current=False)
        self.app.conf.broker_transport_options = options
        self.policy = self.app.task(name="log", flow=Ordered(), shared=False)(lambda: None)._policy
        self.sender = Potatoq("web", broker=url, backend="disabled", set_as_current=False)
        self.broker, self.skipped, self.workers, self.ran = self.app.broker, 0.0, [], []

    def now(self):
        return time.time() + self.skipped

    def send(self, *ids, task="log", has_time=True):
        for each in ids:
            with self.sender.publisher.collect() as messages:
                self.sender.send_task(task, task_id=each)
            messages[0].message.headers[SENT_HEADER] = self.now()
            if not has_time:
                del messages[0].message.headers[SENT_HEADER]
            self.sender.broker.queues.send(messages)

    def worker(self, queue="celery"):
        self.workers.append(worker := Worker(self, f"holder-{len(self.workers)}", queue))
        worker.work(0)
        return worker

    def work(self, *workers, limit=10, rounds=8):
        """Returns the ids of what has run. Each round lasts long enough for a report to be missed."""
        for _ in range(rounds):
            self.skipped += 0.6
            for worker in workers:
                worker.work(limit)
        return " ".join(self.ran)

    def readers(self):
        ledger = Ledger(self.broker.store.flow)
        return set(ledger.step(then=lambda step: step.rows.get(READERS, Readers)).reports)

    def close(self):
        for worker in self.workers:
            worker.die()
        self.app.close()
        self.sender.close()


class Worker:
    def __init__(self, fleet, name, queue):
        self.fleet, self.name, self.settlement, broker = fleet, name, Settlement(), fleet.broker
        holder = Holder(name, name, ordered_tasks=frozenset(["log"]))
        self.inner = broker.queues.consumer(holder, [QueueSpec(queue)], 300)
        self.queues = [queue]
        ledger = Ledger(broker.store.flow, fleet.now)
        self.flow = FlowConsumer(
            self.inner, ledger, broker, holder, 300, fleet.now, lambda: None, lambda: True
        )
        self.flow.declare(["log"], [fleet.policy])
        self._filing = Filing(Decoder(["json"]), broker.traits)

    def work(self, limit, room=10):
        """One exchange. What it takes is settled by the next. Returns the ids of those from the queue."""
        self.flow._notified()
        taken, self.settlement = self.flow.exchange(self.settlement, limit, self.queues, room), Settlement()
        for delivery in taken:
            message = unpack(delivery.payload)
            if message.headers["task"] == "log" and not is_granted(delivery):
                self.settlement.requeued.append(self._filing.move_in(delivery, message, self.fleet.policy))
            else:
                self.fleet.ran += [message.headers["id"]] * is_granted(delivery)
                self.settlement.done.append(delivery)
        return " ".join(unpack(each.payload).headers["id"] for each in taken if not is_granted(each))

    def take(self):
        return wait_until(lambda: self.work(1, room=0))

    def die(self):
        """What it holds stays in the broker."""
        if inner := vars(self).pop("inner", None):
            self.flow.close()
            inner.close()

    def is_rescued(self):
        holdings = FlowHoldings(self.fleet.broker, self.fleet.app.tasks)
        holdings._ledger._clock = self.fleet.now
        holdings.settle(self.name, Settlement(requeued=list(map(Requeue, holdings.of(self.name).deliveries))))


@pytest.fixture
def fleet(request, tmp_path):
    options = {"state_url": f"sqlite:///{tmp_path}/state.sqlite3"} if request.param == "amqp" else {}
    fleet = Fleet(request.getfixturevalue(f"{request.param}_url"), options)
    yield fleet
    fleet.close()


@on_each_broker
def test_a_worker_that_stalls_with_an_earlier_call_is_waited_for(fleet):
    slow, other = fleet.worker(), fleet.worker()
    fleet.send("1", "2", "3")
    assert slow.take() == "1"
    assert fleet.work(other) == ""
    assert fleet.work(other, slow) == "1 2 3"


def test_a_watermark_lets_every_line_go_in_whatever_order_they_came_to_it(rig):
    task, mover, slow = rig.task(Ordered(key="a")), rig.worker(reads_queues=True), rig.worker()
    for worker in mover, slow:
        worker.consumer.declare(["task"], [task._policy])
        worker.take()
    for key in (busy := range(64, 70)):
        rig.send(task, f"first{key}", key)
    mover.take()
    messages = [rig.messages(task, f"queued{key}", key)[0] for key in range(100)]
    rig.app.broker.queues.send([Outgoing(each.queue, each.message) for each in messages])
    mover.take()
    moves = [rig.filing.move_in(each, unpack(each.payload), task._policy) for each in mover.from_queues]
    mover.from_queues.clear()
    mover.take(settlement=Settlement(requeued=moves))
    for key in reversed(busy):
        assert mover.finish(f"first{key}") == ""
    rig.now += 1
    slow.take(0)
    assert len(mover.drain(100).split()) == 100


@on_each_broker
def test_a_call_that_a_dead_worker_had_taken_still_goes_first(fleet):
    dead, other = fleet.worker(), fleet.worker()
    fleet.send("1", "2")
    assert (dead.take(), other.take()) == ("1", "2")
    dead.die()
    assert fleet.work(other) == ""
    dead.is_rescued()
    assert fleet.work(other, limit=0) == ""  # the first is back in the queue, where nobody has looked
    assert fleet.work(other, rounds=12) == "1 2"


@on_each_broker
def test_a_dead_worker_that_had_no_such_call_holds_up_none_and_is_forgotten(fleet):
    dead, other = fleet.worker(), fleet.worker()
    dead.die()
    fleet.send("1", "2")
    assert fleet.work(other, rounds=12) == "1 2"
    fleet.skipped += 60
    fleet.work(other, rounds=1)
    assert fleet.readers() == {other.name}
    other.inner.close()
    other.flow.close(holds_nothing=True)
    del other.inner
    assert fleet.readers() == set()


@pytest.mark.parametrize("fleet", ["memory"], indirect=True)
def test_workers_are_waited_for_again_once_the_store_is_flushed(fleet):
    slow, other = fleet.worker(), fleet.worker()
    fleet.work(slow, other)
    fleet.broker.store.flow.rows.clear()
    fleet.work(slow, other)
    fleet.send("1", "2")
    assert slow.take() == "1"
    assert fleet.work(other) == ""
    assert fleet.work(other, slow) == "1 2"


@on_each_broker
@pytest.mark.parametrize("has_time", [True, False])
def test_calls_go_on_after_a_death_though_their_queue_is_never_empty(fleet, has_time):
    dead, other = fleet.worker(), fleet.worker()
    dead.die()
    fleet.send("1")
    for _ in range(18):
        fleet.send("plain", "plain", task="plain", has_time=has_time)
        other.work(1, room=0)
        fleet.skipped += 0.6
    assert fleet.broker.queues.depth("celery").ready
    other.work(0)
    assert fleet.ran == ["1"]


@pytest.mark.parametrize("fleet", ["memory"], indirect=True)
@pytest.mark.parametrize("queue", ["celery", "other"])
def test_a_death_long_ago_or_on_another_queue_holds_up_no_call(fleet, queue):
    dead, other = fleet.worker(queue), fleet.worker()
    dead.die()
    if queue == "celery":
        dead.is_rescued()
        fleet.skipped += 100
    fleet.send("1")
    fleet.send(*["plain"] * 100, task="plain")
    assert fleet.work(other, limit=2) == "1"


@pytest.mark.parametrize("fleet", ["redis"], indirect=True)
def test_on_redis_calls_with_no_send_time_keep_the_order_of_their_queue(fleet):
    dead, slow, other = fleet.worker(), fleet.worker(), fleet.worker()
    fleet.send("1", "2", "3", "4", has_time=False)
    assert (dead.take(), slow.take(), other.take()) == ("1", "2", "3")
    dead.die()
    fleet.work(other, slow)
    dead.is_rescued()
    assert fleet.work(other, slow, rounds=12) == "1 2 3 4"


@pytest.mark.parametrize("fleet", ["redis"], indirect=True)
def test_a_call_that_goes_back_after_a_lost_reply_still_goes_first(fleet, monkeypatch):
    unlucky, other = fleet.worker(), fleet.worker()
    fleet.send("1", "2")
    run = unlucky.inner._partition.run

    def lose_reply(script, operation, *arguments):
        answer = run(script, operation, *arguments)
        if operation == "exchange":
            raise StorageError("lost")
        return answer

    with monkeypatch.context() as patch, suppress(StorageError):
        patch.setattr(unlucky.inner._partition, "run", lose_reply)
        unlucky.take()
    assert other.take() == "2"
    assert fleet.work(other, unlucky, limit=0) == ""
    assert fleet.work(other, unlucky) == "1 2"


@pytest.mark.parametrize("fleet", ["amqp"], indirect=True)
@pytest.mark.parametrize("then", ["reports", "lets go", "is cut off"])
def test_a_call_that_rabbitmq_has_sent_ahead_still_goes_first(fleet, then):
    busy, other = fleet.worker(), fleet.worker()
    fleet.work(busy, other, limit=0, rounds=3)
    busy.inner.wait(0)  # subscribes
    fleet.send("1", "2")
    assert other.take() == "2"
    if then == "lets go":
        busy.inner.release()
    elif then == "is cut off":
        busy.inner._link.close()
    assert fleet.work(other, busy, limit=0) == ("" if then == "is cut off" else "1 2")
    assert fleet.work(other, busy) == "1 2"
