"""Real workers on a virtual clock, with faults drawn from a seed. The same seed gives the same run."""

import functools
import itertools
import math
import random
import re
import sys
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from greenlet import getcurrent

from potatoq import Potatoq, _state
from potatoq.core.control import pauses, revoking
from potatoq.core.run import journal
from potatoq.core.storage import memory
from potatoq.core.storage.memory.state import Stored
from tests.worker.simulation import audit
from tests.worker.simulation.kernel import EPOCH, Daemon, Kernel, Wakeup
from tests.worker.simulation.network import Server, Waiters
from tests.worker.simulation.worker import Worker

# On both sides of each limit: 15 s to act unasked, 25 s of closed connections, and 300 s of silence.
DURATIONS = (1, 6, 12, 20, 28, 40, 280, 310, 340)
_TASK_ID = re.compile(rb"task-\d+")
_RECOVERY = {"of", "settle", "add", "reserve", "acquire", "read"}  # the requests that a rescuer makes


@dataclass
class Task:
    """What was asked of one call, and what was seen of it."""

    id: str
    name: str
    seconds: float
    ending: str
    due: float
    is_delayed: bool = False
    revoked_at: float = math.inf
    holders: list = field(default_factory=list)  # each worker that it was delivered to
    starts: list = field(default_factory=list)  # when, and on which worker
    reports: list = field(default_factory=list)  # a state that a worker's dispatcher took, and that worker
    stored: list = field(default_factory=list)  # when, by which worker, and what
    errbacks: list = field(default_factory=list)  # when, and on which worker


class World:
    trips_per_fetch = 1

    def __init__(self, seed, folder, monkeypatch):
        self.draw, self._serial, self._folder = random.Random(seed), itertools.count(1), folder
        self.kernel = Kernel(self.draw)
        self._take_over(monkeypatch, random.Random(seed))
        self.url = "memory://simulation"
        self.client = Potatoq("proj", broker=self.url, backend="disabled", set_as_current=False)
        self.broker = self.client.broker
        self.state = self.broker._server.state
        self.state.waiters = Waiters()
        self.state.wake = self.state.waiters.wake
        self.broker_server, self.store_server, self.results = Server(), Server(), {}
        self.latency = self.draw.choice((0.0004, 0.004, 0.03))
        self.rate_limit_scope = self.draw.choice(("worker", "cluster"))
        self.fault_rates = {}  # for each request, by its name
        self._fleet_size = self.draw.choice((1, 2, 3, 3))

        self.workers, self.tasks, self.garbage = [], {}, 0
        self.faults, self.fault_times = Counter(), []
        self.paused_at = math.inf
        self.healthy_since = 0.0  # the end of the broker's last outage
        self.taken = defaultdict(list)  # the tasks that each worker's children took, in order
        self.breaches = []  # of the promises that are checked as the run goes

    def _take_over(self, monkeypatch, draw):
        kernel = self.kernel
        worker = tuple(f"potatoq.core.{package}." for package in ("run", "recovery", "process"))
        stores = ("potatoq.core.storage.memory", "potatoq.core.workflow", "potatoq.backends.")
        fakes = (time, kernel.as_time(), worker + stores), (threading, kernel.as_threading(), worker)
        for real, fake, packages in fakes:
            for name, module in list(sys.modules.items()):
                if name.startswith(packages) and vars(module).get(real.__name__) is real:
                    monkeypatch.setattr(module, real.__name__, fake)
        monkeypatch.setattr("potatoq.core.run.dispatcher.Wakeup", lambda: Wakeup(kernel))
        monkeypatch.setattr("potatoq.core.run.threads.Daemon", functools.partial(Daemon, kernel))
        monkeypatch.setattr("potatoq.core.run.tracer.perf_counter", kernel.clock)
        monkeypatch.setattr("potatoq.core.support.ids.urandom", draw.randbytes)
        monkeypatch.setattr(memory, "_servers", {})
        monkeypatch.setattr(journal, "_open", set())
        monkeypatch.setattr(_state._thread, "app", _state._thread.app, raising=False)

    def run(self, faults):
        """One round of tasks for each fault, which strikes in the midst of them."""
        self.kernel.run(functools.partial(self._play, faults))

    def close(self):
        for file in list(journal._open):
            file.close(keep=False)
        self.note_errback = lambda *_: None  # tasks that were cut off fail as their greenlets are unwound
        self.kernel.close()

    def _play(self, faults):
        draw, sleep = self.draw, self.kernel.sleep
        for _ in range(self._fleet_size):
            self.start_worker()
        for fault in faults:
            sleep(0.2)
            self.send_some(is_calm=fault is None)
            sleep(draw.choice((0.02, 0.1, 0.5)) * draw.random() + 8 * self.latency)
            if fault and (healthy := self.healthy()):
                self.note_fault(fault)
                getattr(self, fault)(draw.choice(healthy))
            sleep(draw.choice((1, 10, 35, 35, 70)))
            self.fault_rates = {}
        deadline = self.kernel.now + 3600
        while self.kernel.now < deadline and not self._is_at_rest():
            sleep(15)

    def _is_at_rest(self):
        holders, queues = self.state.holders.values(), self.state.queues.values()
        return not (
            any(held.messages for held in holders)
            or any(queue.ready or queue.parked for queue in queues)
            or any(not (worker.is_dead or worker.is_healthy) for worker in self.workers)
            or any(worker.pool.is_busy for worker in self.healthy())
            or self.kernel.now < max(self.fault_times, default=0) + 20
        )

    def healthy(self):
        return [worker for worker in self.workers if worker.is_healthy]

    def start_worker(self, folder=None):
        name = f"worker-{len(self.workers) + 1}"
        self.workers.append(Worker(self, name, folder or self._folder / name))

    # The project.

    def prepare(self, worker, app):
        """Add to a new worker's app."""

    def send_some(self, is_calm):
        draw = self.draw
        usual = draw.choice(("plain", "plain", "late", "quiet"))
        for _ in range(draw.choice((20, 60))):
            name = draw.choices((usual, "plain", "late", "limited", "new"), (30, 2, 2, 3, not is_calm))[0]
            seconds = draw.choices((0.0002, 0.005, 0.3, 8, 45), (60, 60, 3, 1, 0.5))[0]
            ending = draw.choices(("returns", "raises"), (10, 1))[0]
            self.send(name, seconds, ending, delay=draw.choices((0, 3), (30, 1))[0])

    def send(self, name, seconds=0.0, ending="returns", delay=0):
        key = f"task-{next(self._serial)}"
        task = self.tasks[key] = Task(key, name, seconds, ending, self.kernel.now + delay, bool(delay))
        options = {"eta": datetime.fromtimestamp(EPOCH + task.due, UTC)} if delay else {}
        options |= {"ignore_result": name == "quiet", "link_error": self.client.signature("errback")}
        self.client.send_task(name, [key], task_id=key, **options)

    def perform(self, worker, key):
        task = self.tasks[key]
        task.starts.append((self.kernel.now, worker))
        audit.check_start(self, task, worker)
        if task.ending == "kills its worker":
            self.note_fault("poison")
            self.kill_with_folder(worker)
        elif task.ending == "kills its child":
            worker.kill_child(getcurrent())
        self.kernel.sleep(task.seconds)
        if task.ending == "raises":
            raise ValueError(key)
        return key

    # The faults. Each is given a healthy worker.

    def kill_child(self, worker):
        if worker.pool.busy:
            worker.kill_child(self.draw.choice(list(worker.pool.busy)))

    def kill(self, worker):
        self._kill(worker, worker.folder)

    def kill_with_folder(self, worker):
        self._kill(worker, None)

    def _kill(self, worker, folder):
        if worker.is_dead:
            return
        worker.kill()
        delay = self.draw.choice((0.5, 0.5, 60))
        if not worker.is_stopping:
            self.kernel.after(delay, self.start_worker, folder)
        audit.expect_settlement(self, worker, 0 if self.healthy() else delay)

    def lose_host(self, worker):
        """Its last writes never arrive, and nothing tells the broker."""
        worker.cut_off(math.inf)
        self.kernel.after(self.draw.choice((0, 0.03, 1)), self._kill, worker, None)

    def freeze(self, worker):
        worker.freeze(self.draw.choice(DURATIONS))

    def cut_off(self, worker):
        worker.cut_off(self.draw.choice(DURATIONS))

    def reset(self, worker):
        worker.reset()

    def reset_and_silence(self, worker):
        """As when a proxy restarts, or closes the connections of a worker that has stopped reading."""
        self.draw.choice((worker.freeze, worker.cut_off))(self.draw.choice(DURATIONS[:6]))
        worker.reset()

    def stop(self, worker):
        worker.stop()
        self.start_worker(self.draw.choice((worker.folder, None)))

    def broker_outage(self, worker):
        """Its server restarts. One worker is slow to find it again, and another may start meanwhile."""
        seconds = self.draw.choice((2, 40, 330))
        self.broker_server.down_until = max(self.broker_server.down_until, self.kernel.now + seconds)
        self.kernel.after(seconds, self.note_fault, "broker is back")
        if seconds > 15:  # nobody can be sure to notice a shorter one
            self.healthy_since = self.broker_server.down_until
        for each in self.workers:
            for consumer in each.link.consumers:
                consumer.journal.reset("unknown")
                held = self.state.holders.get(consumer.holder.id)
                each.is_in_doubt |= bool(each.is_dead and held and held.messages)
        worker.cut_off(seconds + self.draw.choice((0, 14, 100)))
        if len(self.healthy()) < 3:
            self.kernel.after(seconds + 1, self.start_worker)

    def store_outage(self, worker):
        seconds = self.draw.choice((2, 40))
        self.store_server.down_until = max(self.store_server.down_until, self.kernel.now + seconds)

    def bad_network(self, worker):
        self.fault_rates = defaultdict(lambda: 0.03)

    def bad_rescue(self, worker):
        """Whoever settles this worker's tasks meets faults of its own."""
        self.draw.choice((self.kill, self.kill_with_folder))(worker)
        self.fault_rates = defaultdict(float, dict.fromkeys((*_RECOVERY, "write"), 0.15))
        self.kernel.sleep(40)

    def revoke(self, worker):
        for task in self.draw.sample(list(self.tasks.values())[-20:], 6):
            task.revoked_at = min(task.revoked_at, self.kernel.now)
            revoking.remember(self.broker, [task.id], self.client.conf.task_revoke_expires)

    def pause(self, worker):
        """Another fault strikes during the pause, and a new worker joins."""
        keep = self.client.conf.task_revoke_expires
        pauses.pause(self.broker, "celery", "", keep)
        self.paused_at = self.kernel.now
        self.note_fault(fault := self.draw.choice(FAULTS))
        getattr(self, fault)(worker)
        self.start_worker()
        self.kernel.sleep(self.draw.choice((1, 40)))
        self.paused_at = math.inf
        pauses.resume(self.broker, "celery", keep)

    def poison(self, worker):
        for _ in range(10):
            self.send("late")
        self.send("late", ending=self.draw.choice(("kills its worker", "kills its child")))

    def nonsense(self, worker):
        self.send("nowhere")
        self.garbage += 1
        self.state._put_in_front(self.state.queues["celery"], Stored(0, 0, b"\xff{", EPOCH))

    def interfere(self, worker, request, args):
        """What befalls this request: nothing, a fault of the link, or a fault to call once it is served."""
        if request == "add":
            audit.check_fence(self, args[0])
        if not self.fault_rates or self.draw.random() >= self.fault_rates[request]:
            return None
        faults = ("refused", "lost reply", "late request", "kill", "kill_with_folder", "reset")
        faults += ("freeze", "cut_off", "store_outage")
        [fault] = self.draw.choices(faults, (6, 6, 4, 1, 1, 1, 1, 1, 1 + 3 * (request == "read")))
        self.note_fault(fault)
        return fault if fault in faults[:3] else functools.partial(getattr(self, fault), worker)

    # The ledger.

    def note_fault(self, name):
        self.faults[name] += 1
        self.fault_times.append(self.kernel.now)

    def time_of(self, letter):
        return letter.died_at - EPOCH

    def task_of(self, payload):
        found = _TASK_ID.search(payload)
        return found and self.tasks[found[0].decode()]

    def note_deliveries(self, worker, deliveries):
        for task in filter(None, (self.task_of(each.payload) for each in deliveries)):
            task.holders.append(worker)

    def note_taken(self, worker, payload):
        if task := self.task_of(payload):
            self.taken[worker].append(task)

    def note_reported(self, worker, payload, state):
        if task := self.task_of(payload):
            task.reports.append((state, worker))

    def note_stored(self, worker, meta):
        is_lost = meta["status"] == "FAILURE" and meta["result"]["exc_type"] == "WorkerLostError"
        state = "LOST" if is_lost else meta["status"]
        if not meta["task_id"].startswith("merged-"):  # a copy for the calls that follow it
            self.tasks[meta["task_id"]].stored.append((self.kernel.now, worker, state))

    def note_errback(self, worker, task_id):
        self.tasks[task_id].errbacks.append((self.kernel.now, worker))


FAULTS = (
    *("kill_child", "kill", "kill_with_folder", "lose_host", "freeze", "cut_off", "reset", "stop"),
    *("reset_and_silence", "broker_outage", "store_outage", "bad_network", "bad_rescue", "revoke"),
    *("poison", "nonsense"),
)
