"""Random histories on each store: no limit is exceeded, no order is broken, and no key stays locked."""

import inspect
import random
from collections import Counter, defaultdict
from contextlib import contextmanager

import pytest

from potatoq.core.flow.policy import Policy
from potatoq.core.flow.posting import Ruled
from potatoq.core.storage.ports.queues import Outgoing, QueueSpec, Requeue, Settlement
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.task import BATCH_HEADER, SENT_HEADER
from potatoq.exceptions import StorageError
from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique
from tests.flow.rig import label as label_of

TASKS = {
    "limited": [Limit(2, key="a", name="keyed"), Limit(3, name="all")],
    "rated": [Rate("3/10s", key="a", name="rate"), Limit(3, name="all"), Fair(key="b")],
    "ordered": [Ordered(key="a", name="log"), Limit(2, key="a", name="keyed")],
    "logged": [Ordered(key="a", name="log"), Rate("3/10s", key="a", name="rate"), Fair(key="b")],
    "unique": [Unique(key="a"), Limit(3, name="all")],
    "eager": [Unique(until="started"), Fair(key="a")],
    "debounced": [Debounce(2, key="a", max_wait=5), Limit(2, key="a", name="keyed")],
    "batched": [Batch(3, 2, key=lambda a, b: a), Limit(3, name="all")],
    "freed": [Limit(1, name="old"), Limit(2, key="a", name="keyed")],
}
DEPLOYED = {
    "limited": [Limit(2, key="a", name="keyed"), Unique(key="b")],
    "rated": [Rate("3/10s", key=lambda a, b: a, name="rate"), Batch(2, 1)],
    "ordered": [Ordered(key="a", name="log"), Limit(2, name="all")],
    "logged": [Ordered(key=lambda a, b: a, name="log"), Batch(2, 1)],
    "unique": [Debounce(1, key="a"), Limit(2, name="all")],
    "eager": TASKS["eager"],
    "debounced": [Fair(key="a")],
    "batched": [Limit(2, key="a", name="keyed")],
    "freed": [Fair(key="b")],
}
OLD, NEW = (
    {name: Policy(name, rules, inspect.signature(lambda a, b: None)) for name, rules in tasks.items()}
    for tasks in (TASKS, DEPLOYED)
)
MOST = {"Limit all": 3, "Limit keyed": 2, "Limit old": 1, "Rate rate": 3, "Ordered log": 1}
STEADY = {"send": 12, "work": 60, "wait": 20, "kill": 2, "revoke": 2, "purge": 0.4}
CHANGING = STEADY | {"send_to_queue": 6, "deploy": 1, "set_limit": 2}


class FailingStore:
    """Now and then a session is refused, or its answer is lost."""

    def __init__(self, store, draw):
        self._store, self._draw = store, draw

    def __getattr__(self, name):
        return getattr(self._store, name)

    @contextmanager
    def session(self):
        if self._draw.random() < 0.03:
            raise StorageError("refused")
        with self._store.session() as session:
            yield session
        if self._draw.random() < 0.05:
            raise StorageError("lost")


class History:
    def __init__(self, rig, seed, actions):
        self.rig, self.draw, self.actions = rig, random.Random(seed), actions
        self.tasks = {name: rig.task(*rules, name=name) for name, rules in TASKS.items()}
        self.versions, self.by_hand = [OLD], {}
        self.workers = [self.new_worker() for _ in range(3)]
        self.calls, self.ways, self.ended = {}, {}, Counter()
        self.quiet, self.expired, self.refiled, self.put_off = set(), set(), set(), set()
        self.starts, self.order = defaultdict(list), defaultdict(list)

    def new_worker(self, queues=None):
        queues = queues or self.draw.choice((["celery"], ["celery", "other"]))
        worker = self.rig.worker(*queues, reads_queues="send_to_queue" in self.actions)
        worker.ledger.store = FailingStore(self.rig.store, self.draw)
        worker.policies = self.draw.choice(self.versions)
        worker.consumer.declare(TASKS, list(worker.policies.values()))
        self.exchange(worker, Settlement(), 0)
        return worker

    def ruled(self, policy, task_id, *args, **options):
        [each] = self.rig.messages(self.tasks[policy.task], task_id, *args, **options)
        each.call = policy.call(each.message.headers, (args, {}), {}, each.queue.name, each.call.terms.rank)
        return each

    def send(self, to_queue=False):
        draw, rig = self.draw, self.rig
        policy, a = draw.choice(list(draw.choice((OLD, *self.versions)).values())), draw.choice("xyz")
        for _ in range(draw.choice((1, 1, 3, 10))):
            way = {"queue": draw.choice(("celery", "celery", "other")), "priority": draw.choice((0, 0, 5))}
            options = draw.choice(({}, {}, {}, {"expires": 20}, {} if policy.ordered else {"eta": 3}))
            self.calls[task_id := f"{len(self.calls)}"] = policy.task, a
            self.ways[task_id] = (a, *way.values()) if to_queue else a
            if (policy.unique or policy.debounce) and draw.random() < 0.2:
                options["ignore_result"] = True
                self.quiet.add(task_id)
            each = self.ruled(policy, task_id, a, draw.choice("pq"), **way, **options)
            rig.now += 0.001
            each.message.headers[SENT_HEADER] = rig.now
            rig.posting.send([Outgoing(each.queue, each.message) if to_queue else each])

    def send_to_queue(self):
        self.send(to_queue=True)

    def wait(self):
        self.rig.now += self.draw.choice((0.01, 0.5, 3))

    def revoke(self):
        if self.calls:
            self.rig.revoke(self.draw.choice(list(self.calls)[-30:]))

    def purge(self):
        def note(held):
            for each in held:
                self.note_end(label_of(each))

        self.rig.steering.remove([self.draw.choice(("celery", "other"))], note)

    def deploy(self):
        self.versions = self.draw.choice(([OLD], [OLD, NEW], [NEW], [NEW]))
        for worker in [each for each in self.workers if each.policies not in self.versions]:
            self.kill(worker)

    def set_limit(self, rule=None, places=None):
        if not rule:
            rule, places = self.draw.choice(list(MOST)[:4]), self.draw.choice((None, None, 0, 1, 5))
        value = f"{places}/10s" if rule == "Rate rate" and places is not None else places
        self.rig.steering.set_limit(rule.split()[1], value, MOST)
        self.by_hand[rule] = places

    def exchange(self, worker, settlement, room):
        before = set(worker.held)
        while True:
            try:
                worker.take(room, settlement, starts=False)
                break
            except StorageError:
                pass
        for label in worker.held.keys() - before:
            self.check_grant(worker, label)

    def policy_of(self, worker, label):
        """None unless it is to run as it is."""
        policy = worker.policies[self.calls[ids_in(label)[0]][0]]
        receipt = worker.held[label].delivery.receipt
        return policy if receipt.digest == policy.digest and not receipt.discard else None

    def gates(self, worker, label):
        if not (policy := self.policy_of(worker, label)):
            return []
        a, rules = self.calls[ids_in(label)[0]][1], [*policy.sizes, *["Ordered log"] * bool(policy.ordered)]
        return [(rule, None if rule in ("Limit all", "Limit old") else a) for rule in rules]

    def check_grant(self, worker, label):
        for rule, key in self.gates(worker, label):
            held = [
                c for w in self.workers for each, c in w.held.items() if (rule, key) in self.gates(w, each)
            ]
            if rule == "Rate rate":
                held = [each for each in held if not each.started_at]
                held += [each for each in self.starts[key] if each > self.rig.now - 10]
            assert len(held) <= (MOST[rule] if self.by_hand.get(rule) is None else self.by_hand[rule])
        if (leader := label.partition("=")[2]) and leader not in self.refiled:
            assert self.ended[leader]
            if self.calls[leader][0] == "eager":
                assert leader not in self.expired

    def start(self, worker, label):
        worker.held[label].started_at = self.rig.now
        for rule, key in self.gates(worker, label):
            if rule == "Rate rate":
                self.starts[key].append(self.rig.now)
            elif rule == "Ordered log":
                for task_id in ids_in(label):
                    (order := self.order[self.ways[task_id]]).append(int(task_id))
                    assert order[-2:] == sorted(set(order[-2:]))

    def comes_back(self, label):
        """Its calls may start again, unless a later one has."""
        for task_id in ids_in(label):
            order = self.order[self.ways[task_id]]
            order[:] = [each for each in order if each != int(task_id)]

    def note_end(self, label):
        self.ended.update(ids_in(label))
        if label.endswith(":expired"):
            self.expired.update(ids_in(label))

    def retry(self, policy, label, delivery):
        if BATCH_HEADER in (message := unpack(delivery.payload)).headers:
            call = policy.call(message.headers, None, None, delivery.queue, 0)
            sequel = Ruled(QueueSpec(delivery.queue), message, call=call, is_sequel=True)
        else:
            options = {"eta": self.draw.choice((0, 4)), "is_retry": True}
            sequel = self.ruled(policy, label, self.calls[label][1], "p", **options)
        self.rig.posting.send([sequel])

    def finish(self, worker, label, settlement, is_calm):
        draw, policy = self.draw, self.policy_of(worker, label)
        call, chance = worker.held.pop(label), 1 if is_calm else draw.random()
        delivery, call.runtime = call.delivery, draw.choice((0, 0.001))
        if policy and chance < 0.2:
            self.comes_back(label)
        if "=" in label and chance < 0.1:  # its leader's replacement has not ended
            self.put_off.add(label)
            settlement.requeued.append(Requeue(delivery, delivery.payload, self.rig.now + 1))
        elif ("=" in label and chance < 0.3 and label not in self.put_off) or (policy and chance < 0.05):
            # Its leader has left no outcome, or its slot has died.
            settlement.requeued.append(Requeue(delivery, delivery.payload))
        else:
            settlement.done.append(delivery)
            self.retry(policy, label, delivery) if policy and chance < 0.2 else self.note_end(label)

    def work(self, worker=None, is_calm=False):
        draw, settlement, filing = self.draw, Settlement(), self.rig.filing
        worker = worker or draw.choice(self.workers)
        while worker.from_queues and (is_calm or draw.random() < 0.9):
            message = unpack((delivery := worker.from_queues.pop(0)).payload)
            settlement.requeued.append(
                filing.move_in(delivery, message, worker.policies[message.headers["task"]])
            )
        for label, call in list(worker.held.items()):
            delivery, policy = call.delivery, worker.policies[self.calls[ids_in(label)[0]][0]]
            if not call.started_at and not is_calm and draw.random() < 0.2:
                settlement.requeued.append(Requeue(worker.held.pop(label).delivery))
            elif not call.discard and delivery.receipt.digest not in (policy.digest, ""):
                self.refiled.update(ids_in(label))
                settlement.requeued.append(filing.refile(delivery, policy))
                del worker.held[label]
            elif not call.started_at:
                self.start(worker, label)
            elif is_calm or draw.random() < 0.7:
                self.finish(worker, label, settlement, is_calm)
        self.exchange(worker, settlement, 50 if is_calm else draw.choice((0, 1, 2, 8)))

    def kill(self, worker=None):
        worker = worker or self.draw.choice(self.workers)
        for label, call in worker.held.items():
            if call.started_at:
                self.note_end(label)
        worker.die()
        self.workers[self.workers.index(worker)] = self.new_worker()

    def play(self, steps):
        for action in self.draw.choices(list(self.actions), self.actions.values(), k=steps):
            getattr(self, action)()
        if "deploy" in self.actions:
            self.versions = [NEW]
            for worker in [each for each in self.workers if each.policies is OLD]:
                self.kill(worker)
        for rule in sorted(self.by_hand.keys() - {"Limit old"}):  # that one must lapse by itself
            self.set_limit(rule)
        self.workers.append(self.new_worker(["celery", "other"]))
        for _ in range(1000):
            self.rig.now += 5
            for worker in self.workers:
                self.work(worker, is_calm=True)
            if self.is_over():
                break
        self.set_limit("Limit old")  # a gate that is shut keeps the tickets of lines that have gone
        self.work(self.workers[-1], is_calm=True)

    def comes_to_rest(self):
        """Whether a worker that has nothing to do would sleep."""
        for worker in self.workers:
            for _ in range(3):
                self.exchange(worker, Settlement(), 1)
            if worker.consumer.next_step_at(has_room=True) <= self.rig.now:
                return False
        return True

    def is_over(self):
        return not (
            any(each.held or each.from_queues for each in self.workers)
            or self.rig.steering.depths()
            or any(self.rig.app.broker.queues.depth(name).ready for name in ("celery", "other"))
            or (root := self.workers[-1].ledger.last.root).ready
            or root.watermarks
        )


def ids_in(label):
    return label.partition(":")[0].partition("=")[0].split("+")


@pytest.mark.parametrize(
    ("kind", "rules", "seed", "steps"),
    [
        *(("memory", "steady", seed, 300) for seed in range(2)),
        *(("memory", "changing", seed, 300) for seed in range(3)),
        *((kind, "changing", 6, 150) for kind in ("sqlite", "postgres", "redis", "redis_cluster")),
        *(
            pytest.param("memory", rules, seed, 800, marks=pytest.mark.long)
            for rules in ("steady", "changing")
            for seed in range(7, 150)
        ),
    ],
)
def test_each_call_ends_once_within_the_rules(make_rig, kind, rules, seed, steps):
    history = History(rig := make_rig(kind), seed, STEADY if rules == "steady" else CHANGING)
    history.play(steps)
    assert history.ended == Counter(history.calls.keys() - (history.quiet - history.ended.keys()))
    assert kind != "memory" or history.comes_to_rest()  # a server's notification may come late
    assert rig.leftovers() == []
