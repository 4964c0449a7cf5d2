"""One process's hold on the broker: what it has taken, started and finished, and not yet settled."""

from __future__ import annotations

import threading
from collections import deque
from time import monotonic, sleep, time

import msgspec

from potatoq.app.context import Context
from potatoq.app.trace import Fence
from potatoq.brokers.ports.queues import Delivery, Holder, Requeue, Settlement
from potatoq.exceptions import StorageError
from potatoq.protocol.task import SENT_HEADER
from potatoq.worker.admission import Admission
from potatoq.worker.jobs import Fate, Job, add_fate
from potatoq.worker.journal import Journal
from potatoq.worker.revoked import lost_key
from potatoq.worker.site import Site

_RECOVERY_TAKES = 5.0


class HolderInfo(msgspec.Struct):
    app: str | None = None
    hostname: str = ""
    queues: list[str] = []


class Disowned(SystemExit):
    """The worker was taken for dead while the task ran, and its fate has been decided elsewhere."""


class Feed:
    """Tasks start in the order of their seqs, and whatever will not start is settled before any does.

    So one number, the last seq started, tells recovery which of the held messages may have run.
    """

    def __init__(self, site: Site, holder_id: str) -> None:
        self._site = site
        self._holder_id = holder_id
        queues = site.app.publisher.queues.consumed()
        info = HolderInfo(site.app.main, site.hostname, [queue.name for queue in queues])
        holder = Holder(holder_id, site.worker_id, msgspec.json.encode(info))
        self._journal = Journal(site.folder, holder_id)
        self.consumer = site.app.broker.queues.consumer(holder, queues, site.lease)
        self._note_start = self.consumer.note_start
        # A transport that keeps no record of starts hands out again whatever is not acknowledged.
        self._acknowledge = getattr(self.consumer, "acknowledge", None)
        # Nobody takes a holder for dead this soon after it last asked for messages.
        self._safe_for = site.lease / 3
        self.admission = Admission(site, Fence(self._safe_for, self._check_fence))

        self.talking = threading.RLock()  # held for each use of the consumer
        self._books = threading.Lock()
        self.waiting: deque[Job] = deque()
        self.running: dict[int, Job] = {}
        self._pending = Settlement()
        self._results: list[tuple[str, bytes]] = []
        self._start_by = self._asked_at = self.arrived_at = self.heard_at = 0.0
        self.halted = False
        self.is_settled = False  # closed, with nothing left for recovery
        self._is_closed = self._has_left_some = False

    def refill(self, limit: int) -> int:
        """Settle what is finished, take up to `limit` messages, and count them."""
        with self.talking:
            asked_at = time()
            deliveries = self._exchange(limit)
            if not deliveries:
                return 0
            others, unsettled = Settlement(), deliveries
            try:
                if self.consumer.revocation_mark != self.admission.revoked.mark:
                    self.admission.revoked.refresh()
                jobs = self.admission.admit(deliveries, others)
                if others:
                    self._put_first(others, [])
                    unsettled = [job.delivery for job in jobs]
                    if jobs:
                        self._exchange(0)
            except BaseException:
                self._put_first(Settlement(requeued=[Requeue(each) for each in unsettled]), [])
                raise
            # A large message may take longer than `_safe_for` to fetch and decode.
            self._start_by = self._site.board.renewed_at(asked_at) + self._safe_for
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
                        self._results.append((job.request.id, result))
                del self.running[delivery.seq]
                return
        self.store(job, result)
        self.finish(job, fate)

    def store(self, job: Job, result: bytes) -> None:
        self._site.persist(self._site.app.backend.store_encoded, [(job.request.id, result)])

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
            self._pending, self._results = Settlement(), []
        asked_at = time()
        try:
            if settlement and asked_at > self._asked_at + self._safe_for:
                self._let_recovery_finish(settlement)
            if results:
                self._site.app.backend.store_encoded(results)
                results = []
            deliveries = self.consumer.exchange(settlement, limit)
        except BaseException:
            self._put_first(settlement, results)
            raise
        self.heard_at, self._asked_at = monotonic(), asked_at
        if settlement.done:
            with self._books:
                self._journal.forget_before(logged)
        return deliveries

    def _let_recovery_finish(self, settlement: Settlement) -> None:
        """A task that is being reported as lost must end as a dead letter, and not be settled from here."""
        revoked, holdings = self.admission.revoked, self._site.app.broker.holdings
        revoked.refresh()
        ours = [*settlement.done, *(each.delivery for each in settlement.requeued)]
        ours += [delivery for delivery, _ in settlement.dead]
        lost = {each.seq for each in ours if lost_key(self._holder_id, each.seq) in revoked.keys}
        until = monotonic() + _RECOVERY_TAKES
        while lost and monotonic() < until:
            lost &= {each.seq for each in holdings.of(self._holder_id).deliveries}
            sleep(0.1)

    def _put_first(self, settlement: Settlement, results: list[tuple[str, bytes]]) -> None:
        with self._books:
            self._pending.done[:0] = settlement.done
            self._pending.requeued[:0] = settlement.requeued
            self._pending.dead[:0] = settlement.dead
            self._results[:0] = results

    def confirm_owner(self, request: Context) -> None:
        """For what a task sends or stores about itself while it runs."""
        since = monotonic() - self._safe_for
        if any(job.request is request and job.started_at < since for job in list(self.running.values())):
            self._check_fence(request)

    def _check_fence(self, request: Context) -> None:
        revoked = self.admission.revoked
        self._site.persist(revoked.refresh)
        for seq, job in list(self.running.items()):
            if job.request is request and lost_key(self._holder_id, seq) in revoked.keys:
                raise Disowned
