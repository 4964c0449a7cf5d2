"""One process's hold on the broker: what it has taken, started and finished, and not yet settled."""

from __future__ import annotations

import threading
from collections import deque
from time import monotonic, time

import msgspec

from potatoq.app.trace import Fence
from potatoq.brokers.ports.queues import Delivery, Holder, Requeue, Settlement
from potatoq.exceptions import StorageError
from potatoq.protocol.task import SENT_HEADER
from potatoq.worker.admission import Admission
from potatoq.worker.jobs import Fate, Job, add_fate
from potatoq.worker.journal import Journal
from potatoq.worker.ownership import Ownership, Results
from potatoq.worker.site import Site


class HolderInfo(msgspec.Struct):
    app: str | None = None
    hostname: str = ""
    queues: list[str] = []


class Feed:
    """Tasks start in the order of their seqs, and whatever will not start is settled before any does.

    So one number, the last seq started, tells recovery which of the held messages may have run.
    """

    def __init__(self, site: Site, holder_id: str) -> None:
        self._site = site
        queues = site.app.publisher.queues.consumed()
        info = HolderInfo(site.app.main, site.hostname, [queue.name for queue in queues])
        holder = Holder(holder_id, site.worker_id, msgspec.json.encode(info))
        self._journal = Journal(site.folder, holder_id)
        self.consumer = site.app.broker.queues.consumer(holder, queues, site.lease)
        self._note_start = self.consumer.note_start
        # A transport that keeps no record of starts hands out again whatever is not acknowledged.
        self._acknowledge = getattr(self.consumer, "acknowledge", None)

        self.running: dict[int, Job] = {}  # in the order of their starts
        self.ownership = Ownership(site, holder_id, self.running)
        self.admission = Admission(site, Fence(self.ownership.safe_for, self.ownership.confirm))
        self.talking = threading.RLock()  # held for each use of the consumer
        self._books = threading.Lock()
        self.waiting: deque[Job] = deque()
        self._pending = Settlement()
        self._results: Results = {}
        self._renewed_at = time()  # when it last asked for messages
        self._start_by = self.arrived_at = 0.0
        self.halted = False
        self.is_settled = False  # closed, with nothing left for recovery
        self._is_closed = self._has_left_some = False

    def refill(self, limit: int) -> int:
        """Settle what is finished, take up to `limit` messages, and count them."""
        with self.talking:
            deliveries = self._exchange(limit)
            if not deliveries:
                return 0
            others, unsettled = Settlement(), deliveries
            try:
                if self.consumer.revocation_mark != self._site.revoked.mark:
                    self._site.revoked.refresh()
                jobs = self.admission.admit(deliveries, others)
                if others:
                    self._put_first(others, {})
                    unsettled = [job.delivery for job in jobs]
                    if jobs:
                        self._exchange(0)
            except BaseException:
                self._put_first(Settlement(requeued=[Requeue(each) for each in unsettled]), {})
                raise
            # A large message may take long to fetch and decode, so heartbeats since count too.
            self._start_by = self.ownership.safe_until(self._renewed_at)
            self.arrived_at = monotonic()
            if (
                jobs
                and type(sent_at := jobs[0].request.get(SENT_HEADER)) is float
                and not jobs[0].request.eta
            ):
                self._site.meter.waited(jobs[0].delivery.queue, time() - sent_at)
            self.waiting.extend(jobs)
            return len(deliveries)

    def start_next(self) -> Job | None:
        with self._books:
            if not self.waiting:
                return None
            job = self.waiting[0]
            seq = job.delivery.seq
            try:
                if not self.halted:
                    self._journal.start(seq)
                    if self._note_start:
                        self._note_start(seq)
                    elif self._acknowledge and not job.plan.task.acks_late:
                        self._acknowledge(job.delivery)
                    # The clock is read last: a process frozen before that must not start what it has lost.
                    if time() < self._start_by:
                        job.started_at = monotonic()
                        self.running[seq] = self.waiting.popleft()
                        return job
            except StorageError:
                pass
            self._journal.start(seq - 1)
        self.give_back()
        return None

    def finish(self, job: Job, fate: Fate = None, result: bytes | None = None) -> None:
        """`result` is stored with the rest of the batch. Until then the journal has it."""
        delivery = job.delivery
        with self._books:
            if not result or self._journal.has_room_for(result):
                if fate is not None or self._is_closed:
                    add_fate(self._pending, delivery, fate)
                else:
                    self._journal.finish(delivery.seq, result or b"")
                    self._pending.done.append(delivery)
                    if result:
                        self._results[delivery.seq] = (job.request.id, result)
                del self.running[delivery.seq]
                return
        self.store(job, result)
        self.finish(job, fate)

    def store(self, job: Job, result: bytes) -> None:
        self._site.persist(
            self.ownership.store, {job.delivery.seq: (job.request.id, result)}, self._renewed_at
        )

    def leave_to_recovery(self, job: Job) -> None:
        with self._books:
            self._has_left_some |= self.running.pop(job.delivery.seq, None) is not None

    @property
    def has_news(self) -> bool:
        return bool(self._pending)

    def give_back(self) -> None:
        """Let other workers have what has not started, from the next exchange on."""
        with self._books:
            self._pending.requeued += [Requeue(job.delivery) for job in self.waiting]
            self.waiting.clear()

    def flush(self) -> None:
        with self.talking:
            if self._pending:
                self._exchange(0)

    def close(self) -> None:
        """Raises StorageError if something is left unsettled. The journal then stays, for recovery."""
        try:
            self.give_back()
            self.flush()
        finally:
            with self.talking, self._books:
                self._is_closed = True
                self.is_settled = not (self.running or self._pending or self._has_left_some)
                self.consumer.close()
                self._journal.close(keep=not self.is_settled)

    def _exchange(self, limit: int) -> list[Delivery]:
        with self._books:
            settlement, results, logged = self._pending, self._results, self._journal.end
            self._pending, self._results = Settlement(), {}
        try:
            if results:
                self.ownership.store(results, self._renewed_at)
                results = {}
            amended = self.ownership.amend(settlement, self._renewed_at)
            asked_at = time()
            deliveries = self.consumer.exchange(amended, limit)
        except BaseException:
            self._put_first(settlement, results)
            raise
        if limit:
            self._renewed_at = asked_at
        if settlement.done:
            with self._books:
                self._journal.forget_before(logged)
        return deliveries

    def _put_first(self, settlement: Settlement, results: Results) -> None:
        with self._books:
            self._pending.done[:0] = settlement.done
            self._pending.requeued[:0] = settlement.requeued
            self._pending.dead[:0] = settlement.dead
            self._results = results | self._results
