"""A world whose tasks have flow rules, and the promises of those rules."""

import math
from collections import defaultdict
from contextlib import contextmanager

from greenlet import getcurrent

from potatoq import Potatoq
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.steering import Steering
from potatoq.core.flow.step import Step
from potatoq.core.storage.memory.flow import MemorySession
from potatoq.core.storage.ports.flow import Overtaken
from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique
from tests.worker.simulation import audit
from tests.worker.simulation.kernel import EPOCH
from tests.worker.simulation.network import Port
from tests.worker.simulation.world import Task, World

LOCK_LASTS, LIMIT, STARTS, PERIOD = 1.0, 2, 4, 2.0


def key_of(task_id):
    return int(task_id.partition("-")[2]) % 2


RULES = {
    "capped": {"flow": [Limit(LIMIT, key=key_of, name="cap"), Fair(key=key_of)]},
    "paced": {"flow": [Rate(f"{STARTS}/{PERIOD}s"), Limit(LIMIT, key=key_of, name="cap")]},
    "ordered": {"flow": Ordered(key=key_of, name="log")},
    "retried": {"flow": Ordered(key=key_of, name="log"), "acks_late": True, "reject_on_worker_lost": True},
    "unique": {"flow": Unique(key=key_of)},
    "debounced": {"flow": Debounce(0.2, key=key_of)},
    "batched": {"flow": Batch(3, 0.1)},
}
GATES = {"capped": "cap", "paced": "cap", "ordered": "log", "retried": "log"}


class RemoteFlowStore(Port):
    """Its lock is like the one on Redis."""

    def __init__(self, link):
        super().__init__(link, link.world.broker.flow)
        self.watch = self._port.watch

    @contextmanager
    def session(self):
        session = RemoteSession(self._link)
        while not self._link.request("begin", session.begin):
            self._link.kernel.sleep(0.05)
        yield session
        if self._link.world.flow_lock[0] is session:
            self._link.request("unlock", session.unlock)


class RemoteSession(MemorySession):
    def __init__(self, link):
        self._link, self._world = link, link.world

    def begin(self):
        if is_free := self._world.flow_lock[1] <= self._link.kernel.now:
            self._world.flow_lock = self, self._link.kernel.now + LOCK_LASTS
            super().__init__(self._world.broker.flow)
        return is_free

    def unlock(self):
        if self._world.flow_lock[0] is self:
            self._world.flow_lock = None, 0.0

    def read(self, keys):
        return self._ask("rows", super().read, keys)

    def commit(self, changes):
        self._ask("commit", lambda: (MemorySession.commit(self, changes), self.unlock()))

    def _ask(self, name, action, *args):
        def serve():
            if self._world.flow_lock[0] is not self:
                return None
            self._world.flow_lock = self, self._link.kernel.now + LOCK_LASTS
            return [action(*args)]

        if not (answer := self._link.request(name, serve)):
            raise Overtaken("another has the lock")
        return answer[0]


class RuledWorld(World):
    trips_per_fetch = 4  # to begin a step, read and commit, and then to the broker

    def __init__(self, seed, folder, monkeypatch):
        super().__init__(seed, folder, monkeypatch)
        self.flow_lock = None, 0.0
        self.knowing = Potatoq("proj", broker=self.url, backend="cache+memory://", set_as_current=False)
        for name, options in RULES.items():
            self.knowing.task(name=name, shared=False, lazy=False, **options)(lambda key: None)
        self.ruled, self.inside, self.order = {}, {}, defaultdict(list)
        hold = Step.hold

        def note_grants(step, holder, grants, first_seq):
            [worker] = [each for each in self.workers if holder in [c.holder for c in each.link.consumers]]
            for grant in grants:
                for call in grant.calls:
                    self.tasks[call.id].holders.append(worker)
            hold(step, holder, grants, first_seq)

        monkeypatch.setattr(Step, "hold", note_grants)

    def prepare(self, worker, app):
        worker.link.flow, worker.link.store = RemoteFlowStore(worker.link), worker.link
        worker.link.dead_letters = Port(worker.link, self.broker.dead_letters)

        def run(task, key):
            return self.run_ruled(worker, task, key)

        def run_batch(task, calls):
            for each in (tasks := [self.tasks[call.id] for call in calls]):
                each.starts.append((self.kernel.now, worker))
                audit.check_start(self, each, worker)
            self.kernel.sleep(sum(each.seconds for each in tasks))

        for name, options in RULES.items():
            app.task(name=name, bind=True, shared=False, **options)(run_batch if name == "batched" else run)

    def send_some(self, is_calm):
        draw = self.draw
        for _ in range(draw.choice((15, 40))):
            name = draw.choice((*RULES, "plain"))
            seconds = draw.choices((0.0002, 0.02, 0.3, 8), (30, 60, 6, 1))[0]
            ending = draw.choices(("returns", "raises"), (10, name != "batched"))[0]
            if name == "plain":
                self.send(name, seconds, ending)
                continue
            self.send_ruled(name, seconds, ending)

    def send_ruled(self, name, seconds, ending="returns"):
        key = f"task-{next(self._serial)}"
        self.tasks[key] = self.ruled[key] = Task(key, name, seconds, ending, self.kernel.now, True)
        sender = self.client if self.is_sent_by_name(name, key) else self.knowing
        sender.send_task(name, [key], task_id=key, link_error=self.client.signature("errback"))

    def is_sent_by_name(self, name, key):
        """Order holds among the calls that go the same way."""
        return key_of(key) if GATES.get(name) == "log" else self.draw.random() < 0.3

    def run_ruled(self, worker, task, key):
        gate = GATES.get(task.name), key_of(key)
        others = [
            each
            for thread, (each, its_gate) in self.inside.items()
            if its_gate == gate and not (thread.is_killed or each.is_dead or each.was_fenced)
        ]
        if not worker.was_fenced:
            if len(others) >= {"cap": LIMIT, "log": 1}.get(gate[0], math.inf):
                self.breaches.append(("a limit was exceeded", self.tasks[key]))
            self.order[gate].append(int(key.partition("-")[2]))
        if task.name == "retried" and not task.request.retries:
            raise task.retry(countdown=0.3)
        self.inside[getcurrent()] = worker, gate
        try:
            return self.perform(worker, key)
        finally:
            self.inside.pop(getcurrent(), None)

    def revoke(self, worker):
        super().revoke(worker)
        Steering(self.broker.flow).revoke(
            [key for key, task in self.ruled.items() if task.revoked_at < math.inf]
        )

    def _is_at_rest(self):
        _, root, has_mail = Ledger(self.broker.flow).peek()
        return super()._is_at_rest() and not (has_mail or root.waiting or root.holders)

    def all_breaches(self):
        """The usual audit is for calls that run once each, and the others get a part of it."""
        found = list(self._of_rules())
        for key, task in self.ruled.items():
            if task.name not in ("capped", "paced", "ordered"):
                if not self.tasks.pop(key).stored:
                    found.append(("a task vanished", task))
                elif task.name != "retried" and (breach := audit._starts(self, task, [])):
                    found.append((breach, task))
        return found + audit.breaches(self)

    def _of_rules(self):
        for (gate, _), numbers in self.order.items():
            if gate == "log" and numbers != sorted(numbers):
                yield "an order was broken", numbers
        paced = [each for task in self.ruled.values() if task.name == "paced" for each in task.starts]
        # A worker that stands still between a start and its task's first line cannot know of it.
        times = sorted(
            when
            for when, worker in paced
            if not audit._was_interrupted(worker, when - 0.1, when) or worker.is_dead
        )
        if any(later - earlier < PERIOD for earlier, later in zip(times, times[STARTS:], strict=False)):
            yield "a rate was exceeded", times
        store = self.broker.flow
        Ledger(store, lambda: 2 * EPOCH).step()
        if left := [key for key in store.rows if key not in ("root", "readers")]:
            yield "a key stayed locked", left


class StreamWorld(RuledWorld):
    """Ordered calls keep coming through the queue, among plain ones, so that faults meet some on the way."""

    def __init__(self, seed, folder, monkeypatch):
        super().__init__(seed, folder, monkeypatch)
        self._fleet_size = 3

    def send_some(self, is_calm):
        draw, at = self.draw, 0.0
        plain_seconds = draw.choice((0.0002, 0.0002, 0.3))
        for _ in range(6):
            self.send_ruled("ordered", 0.0002)
        for _ in range(60):
            at += draw.choice((0, 0, 0.01, 0.05))
            if draw.random() < 0.6:
                self.kernel.after(at, self.send_ruled, "ordered", 0.0002)
            else:
                self.kernel.after(at, self.send, "plain", plain_seconds)

    def is_sent_by_name(self, name, key):
        return True
