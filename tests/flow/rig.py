"""Flow control on a real store, with a clock that the test moves and workers that it plays by hand."""

import base64
import itertools
import json
import time
from datetime import UTC, datetime

from potatoq import Potatoq
from potatoq.core.flow import deliveries
from potatoq.core.flow.consumer import FlowConsumer
from potatoq.core.flow.deliveries import is_granted
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.posting import Posting
from potatoq.core.flow.steering import Steering
from potatoq.core.run.calls import Call
from potatoq.core.run.filing import Filing
from potatoq.core.storage.ports.queues import Holder, QueueSpec, Requeue, Settlement
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.serializers import Decoder
from potatoq.core.wire.task import BATCH_HEADER, FOLLOWS_HEADER


class EmptyBroker:
    flush = None

    def exchange(self, settlement, limit):
        return []

    def close(self):
        pass


class Rig:
    def __init__(self, url):
        self.app = Potatoq("proj", broker=url, backend="cache+memory://", set_as_current=False)
        self.store, self.now, self.revoked = self.app.broker.flow, float(int(time.time())), set()
        self.posting = Posting(self.app.broker.queues, self.store, self.clock)
        self.steering = Steering(self.store, self.clock)
        self.filing = Filing(Decoder(["json"]), self.app.broker.traits)
        self.workers, self._serial = [], itertools.count()

    def clock(self):
        return self.now

    def task(self, *rules, name="task"):
        return self.app.task(name=name, flow=rules, shared=False)(lambda a=None, b=None, c=None: None)

    def messages(self, task, task_id, *args, is_retry=False, **options):
        for option in {"eta", "expires"} & options.keys():
            options[option] = datetime.fromtimestamp(self.now + options[option], UTC)
        with self.app.publisher.collect() as messages:
            task.apply_async(args, task_id=task_id, **options)
        messages[0].is_sequel = is_retry
        return messages

    def send(self, task, task_id, *args, **options):
        self.posting.send(self.messages(task, task_id, *args, **options))

    def send_all(self, task, ids, **options):
        """Each id's first letter is its first argument."""
        ids = ids.split() if isinstance(ids, str) else ids
        self.posting.send([self.messages(task, each, each[0], **options)[0] for each in ids])

    def worker(self, *queues, reads_queues=False):
        self.workers.append(Worker(self, f"holder-{next(self._serial)}", queues or ["celery"], reads_queues))
        return self.workers[-1]

    def revoke(self, task_id):
        self.revoked.add(task_id)
        self.steering.revoke([task_id])

    def leftovers(self):
        """The rows that remain once every timer has run out."""
        for _ in range(3):
            self.now += 10**6
            Ledger(self.store, self.clock).step()
        keys = [key for prefix in "eghlmnoprstuw" for key, _ in self.store.scan(prefix)]
        return [key for key in keys if key not in ("root", "readers")]

    def close(self):
        for worker in self.workers:
            worker.inner.close()
            worker.consumer.close()
        self.app.close()


def label(delivery):
    """A call's id, or a batch's joined by `+`, or `id=leader`, or `id:revoked`."""
    headers = (message := unpack(delivery.payload)).headers
    if BATCH_HEADER in headers:
        return "+".join(unpack(base64.b64decode(each)).headers["id"] for each in json.loads(message.body)[0])
    if delivery.receipt.discard:
        return f"{headers['id']}:{delivery.receipt.discard}"
    return "=".join(filter(None, (headers["id"], headers.get(FOLLOWS_HEADER))))


class Worker:
    def __init__(self, rig, name, queues, reads_queues):
        self.rig, self.name, self.queues, self.held = rig, name, queues, {}
        self.inner, self.from_queues, holder = EmptyBroker(), [], Holder(name, name)
        if reads_queues:
            self.inner = rig.app.broker.queues.consumer(holder, list(map(QueueSpec, queues)), 300)
        self.ledger = Ledger(rig.store, rig.clock, rig.revoked.__contains__)
        self.consumer = FlowConsumer(
            *(self.inner, self.ledger, rig.app.broker, holder, 300),
            *(rig.clock, lambda: None, lambda: True),
        )

    def take(self, room=100, settlement=None, starts=True):
        """The labels of what it is granted, joined by spaces."""
        self.consumer._notified()
        has_unread = bool(self.from_queues)
        taken = self.consumer.exchange(settlement or Settlement(), room, self.queues, room, has_unread)
        self.from_queues += [each for each in taken if not is_granted(each)]
        taken = list(filter(is_granted, taken))
        calls = [
            Call(each, started_at=self.rig.now * starts, discard=each.receipt.discard or None)
            for each in taken
        ]
        self.consumer.watch(calls)
        self.held.update(zip(map(label, taken), calls, strict=True))
        return " ".join(map(label, taken))

    def _drop(self, labels):
        return [self.held.pop(each).delivery for each in (labels.split() if labels else list(self.held))]

    def finish(self, labels="", room=100):
        return self.take(room, Settlement(done=self._drop(labels)))

    def give_back(self, labels=""):
        self.take(0, Settlement(requeued=list(map(Requeue, self._drop(labels)))))

    def drain(self, room=1):
        """Run all that can run now."""
        order = []
        while taken := self.finish(room=room):
            order.append(taken)
        return " ".join(order)

    def die(self):
        """As recovery settles it: what had started has failed, and the rest goes back."""
        started = {call.delivery.seq for call in self.held.values() if call.started_at}

        def rescue(step):
            settlement = Settlement()
            for each in deliveries.deliver(step, step.held(self.name)):
                settlement.done.append(each) if each.seq in started else settlement.requeued.append(
                    Requeue(each)
                )
            deliveries.settle(step, self.name, settlement)

        Ledger(self.rig.store, self.rig.clock).step(rescue)
        if self.from_queues:
            self.rig.app.broker.holdings.settle(
                self.name, Settlement(requeued=list(map(Requeue, self.from_queues)))
            )
        self.held, self.from_queues = {}, []
