"""A worker's link to the memory broker and the result store, on which anything can happen to a request."""

import functools
import math
from collections import deque

from potatoq.backends.cache import CacheBackend
from potatoq.core.storage.memory.results import MemoryStore
from potatoq.core.storage.ports.queues import Requeue, Settlement
from potatoq.core.storage.ports.results import GUARDED
from potatoq.exceptions import StorageError
from tests.worker.simulation.kernel import EPOCH

TIMEOUT = 4.0


class Server:
    down_until = 0.0


class Link:
    """It stands in for the broker, in one worker's app."""

    def __init__(self, world, worker):
        self.world, self.worker, self.kernel = world, worker, world.kernel
        self.cut_until = 0.0  # before this, no packet passes
        self.consumers = []
        self.url, self.traits = world.broker.url, world.broker.traits
        self.schedules = world.broker.schedules  # for the pauses
        self.now = functools.partial(self.request, "now", world.broker.now)
        for port in ("queues", "holdings", "registry", "revocations", "limits"):
            setattr(self, port, Port(self, getattr(world.broker, port)))
        self.queues.consumer = lambda *args: Consumer(self, *args)
        self.holdings.folder = None
        self.store = self.flow = None

    def request(self, name, action, *args, server=None):
        kernel, world, server = self.kernel, self.world, server or self.world.broker_server
        fault = world.interfere(self.worker, name, args)
        kernel.sleep(world.latency / 2)
        self._await_packets()
        if fault == "refused" or server.down_until > kernel.now:
            raise StorageError("connection refused")
        if fault == "late request":
            kernel.after(world.draw.uniform(0.5, 10), self._arrive_late, server, name, action, args)
            kernel.sleep(0.3)
            raise StorageError("connection reset")
        answer = self._serve(name, action, args)
        if callable(fault):
            fault()
        kernel.sleep(world.latency / 2)
        self._await_packets()
        if fault == "lost reply":
            raise StorageError("connection reset")
        return answer

    def _serve(self, name, action, args):
        if name in ("exchange", "heartbeat"):
            self.worker.note_renewal()
        return action(*args)

    def _arrive_late(self, server, name, action, args):
        self.worker.has_late_requests = True
        if server.down_until <= self.kernel.now:
            self._serve(name, action, args)

    def _await_packets(self):
        if (left := self.cut_until - self.kernel.now) > 0:
            self.kernel.sleep(min(left, TIMEOUT))
            if self.cut_until > self.kernel.now:
                raise StorageError("timed out")


class Port:
    def __init__(self, link, port):
        self._link, self._port = link, port

    def __getattr__(self, name):
        return functools.partial(self._link.request, name, getattr(self._port, name))


class Consumer:
    """It does what the port asks of a real one: a call puts back whatever a failed one took."""

    acknowledge = flush = None

    def __init__(self, link, holder, queues, lease):
        self._link, self._world, self.holder = link, link.world, holder
        self._remote = self._world.broker.queues.consumer(holder, queues, lease)
        self.journal = Journal(link, holder.id)
        self.revocation_mark = self._sent = self._served = 0
        self._unheard, self._has_queue = [], bool(queues)
        link.consumers.append(self)

    def exchange(self, settlement, limit):
        return self._take(functools.partial(self._remote.exchange, settlement), limit)

    def take_from(self, line, limit):
        return self._take(functools.partial(self._remote.take_from, line), limit)

    def _take(self, take, limit):
        self._sent += 1
        batch, self.revocation_mark = self._link.request("exchange", self._serve, self._sent, take, limit)
        self._unheard = []
        return batch

    def _serve(self, number, take, limit):
        if number < self._served:
            return take(0)
        self._served = number
        self._world.state.settle(self.holder.id, Settlement(requeued=list(map(Requeue, self._unheard))))
        self._unheard = take(limit)
        self._world.note_deliveries(self._link.worker, self._unheard)
        return self._unheard, self._remote.revocation_mark

    def set_queues(self, queues):
        self._remote.set_queues(queues)
        self._has_queue = bool(queues)

    def release(self):
        return True

    def wait(self, timeout, wakeup):
        state, now = self._world.state, self._link.kernel.now
        queue = state.queues["celery"]
        if not self._has_queue:
            wakeup.wait(timeout)
        elif not queue.ready:
            state.waiters[self] = wakeup
            wakeup.wait(min(timeout, queue.parked[0][0] - EPOCH - now if queue.parked else math.inf))
            state.waiters.pop(self, None)

    def close(self):
        self.journal.close()
        if self.journal.can_pass():
            self._world.state.forget_if_empty(self.holder.id)


class Journal:
    """Writes wait for no reply. They arrive in order, unless their host or their connection goes first."""

    def __init__(self, link, holder_id):
        self._link, self._world, self._holder_id = link, link.world, holder_id
        self._in_flight = deque()
        self._connection = 0
        self._is_open = self._is_served = False  # as the client and the server see it
        self.has_lost_writes = False  # to a reset, and has not been opened since

    @property
    def _held(self):
        return self._world.state.holders.get(self._holder_id)

    @property
    def is_sound(self):
        return self._is_open and self._is_served

    def can_pass(self):
        return max(self._link.cut_until, self._world.broker_server.down_until) <= self._link.kernel.now

    def open(self, checkpoint):
        self._connection += 1
        self._in_flight.clear()
        try:
            self._link.request("open", self._accept, self._connection, checkpoint)
        except StorageError:
            self.close()
            raise
        self._is_open = True

    def _accept(self, connection, checkpoint):
        if connection == self._connection and (held := self._held):
            held.journal, held.connection = [checkpoint], "open"
            self._is_served, self.has_lost_writes = True, False

    def is_open(self):
        return self._is_open

    def append(self, entry):
        if not self._is_open:
            raise StorageError("the journal is shut")
        self.has_lost_writes |= not self._is_served
        self._send(entry)
        if callable(fault := self._world.interfere(self._link.worker, "append", ())):
            fault()
            self._link.kernel.sleep(0)

    replace = append

    def close(self):
        self._connection += 1
        self._is_open = False
        self._send(None)

    def _send(self, entry):
        self._in_flight.append(entry)
        if len(self._in_flight) == 1:
            self._link.kernel.after(self._world.latency / 2, self._arrive)

    def _arrive(self):
        if (left := self._link.cut_until - self._link.kernel.now) > 0:
            if left < math.inf:
                self._link.kernel.after(left + 1e-6, self._arrive)
            return
        while self._in_flight:
            entry = self._in_flight.popleft()
            if not (self._is_served and (held := self._held)):
                continue
            if entry is None:
                held.connection, self._is_served = "closed", False
            else:
                held.journal.append(entry)

    def reset(self, seen_as):
        """The server's end goes at once. The client hears of it a moment later."""
        if held := self._held:
            held.connection = seen_as if self._is_served or seen_as == "unknown" else held.connection
        self.has_lost_writes |= any(self._in_flight)
        self._in_flight.clear()
        self._is_served = False
        self._link.kernel.after(self._world.latency, self._hear_of_reset, self._connection)

    def _hear_of_reset(self, connection):
        if 0 < (left := self._link.cut_until - self._link.kernel.now) < math.inf:
            self._link.kernel.after(left + 1e-6, self._hear_of_reset, connection)
        elif connection == self._connection:
            self._is_open = False


class Waiters(dict):
    """The wakeups of the consumers that wait for a message."""

    def wake(self):
        for wakeup in self.values():
            wakeup.set()


class Store(CacheBackend):
    def __init__(self, app, link):
        super().__init__(app, url="memory://")
        self.key_value_store = RemoteStore(link, self.decode, self.chord_expires)


class RemoteStore(MemoryStore):
    """Like the stores on real servers, it tells a writer of any outcome that is there already."""

    def __init__(self, link, decode, chord_lifetime):
        super().__init__(chord_lifetime)
        self._link, self._world, self.decode = link, link.world, decode

    def get(self, key):
        row = self._request("read", self._world.results.get, key)
        return row and row[1]

    def try_write(self, rows, state, lifetime, seen):
        return self._request("write", self._apply, rows, state, seen)

    def _request(self, name, action, *args):
        return self._link.request(name, action, *args, server=self._world.store_server)

    def _apply(self, rows, state, seen):
        obstacles, results = [], self._world.results
        for index, (key, value) in enumerate(rows):
            old_state, old = results.get(key, (None, None))
            if old_state not in GUARDED or (old == seen and old_state != "SUCCESS"):
                results[key] = state, value
                self._world.note_stored(self._link.worker, self.decode(value))
            elif old_state != "SUCCESS":
                obstacles.append((index, old))
        return obstacles
