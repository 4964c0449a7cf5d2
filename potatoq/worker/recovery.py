"""Settling what dead processes held."""

from __future__ import annotations

import logging
import time
from typing import Any

import msgspec

from potatoq import states
from potatoq.app.context import Context
from potatoq.brokers.ports.queues import Delivery, Holder, Requeue, Settlement
from potatoq.exceptions import MessageError, StorageError, WorkerLostError
from potatoq.protocol.envelope import unpack
from potatoq.protocol.task import DEATHS_HEADER, SENT_HEADER, is_usable_id
from potatoq.worker import journal
from potatoq.worker.admission import Admission
from potatoq.worker.feed import HolderInfo
from potatoq.worker.jobs import Fate, Job, add_fate, dead_letter, with_headers
from potatoq.worker.journal import Record
from potatoq.worker.revoked import lost_key
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker")

_TURN = 5.0  # for which one worker has a dead holder to itself
_LARGE = 1024 * 1024
_FENCE_KEPT_FOR = 24 * 3600.0


class Recovery:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._broker = site.app.broker
        self._admission = Admission(site)
        self._turns: dict[str, float] = {}
        self._seen_before: set[str] | None = None

    def sweep(self, known_dead: set[str], trust_leases: bool) -> None:
        """`known_dead` are this worker's own children. Each is removed once it is dealt with."""
        orphans = set(journal.orphans(self._site.folder))
        # Another worker's supervisor gets a moment to note how its child died.
        dead = known_dead | (orphans if self._seen_before is None else orphans & self._seen_before)
        self._seen_before = orphans
        silent = {holder.id for holder in self._broker.holdings.abandoned() if self._is_ours(holder)}
        holders = dead | (silent if trust_leases else set())
        self._turns = {holder_id: turn for holder_id, turn in self._turns.items() if holder_id in holders}
        for holder_id in holders:
            try:
                if self._recover(holder_id, may_wake=holder_id not in dead):
                    known_dead.discard(holder_id)
            except StorageError as error:
                logger.warning("Cannot yet recover the tasks of a dead process: %s", error)

    def _is_ours(self, holder: Holder) -> bool:
        """Another app on the same broker would not know what the tasks' options ask for."""
        try:
            info = msgspec.json.decode(holder.info, type=HolderInfo)
        except ValueError:
            return True
        app = self._site.app
        return info.app == app.main or any(
            queue.name in info.queues for queue in app.publisher.queues.consumed()
        )

    def _recover(self, holder_id: str, may_wake: bool) -> bool:
        holdings, folder = self._broker.holdings, self._site.folder
        holding = holdings.of(holder_id)
        if holding.deliveries and not self._is_my_turn(holder_id):
            return False
        record = journal.read(folder, holder_id)
        started = record.started if record else holding.started
        if may_wake and holding.deliveries:
            keys = [
                lost_key(holder_id, each.seq)
                for each in holding.deliveries
                if started is None or each.seq <= started
            ]
            self._broker.revocations.add(keys, _FENCE_KEPT_FOR)
        self._admission.revoked.refresh()
        settlement = Settlement()
        died_reading = (
            record and not may_wake and all(each.seq > record.started for each in holding.deliveries)
        )
        for delivery in holding.deliveries:
            if died_reading:
                add_fate(settlement, delivery, self._fate_of_unread(delivery, len(holding.deliveries) == 1))
            elif started is not None and delivery.seq > started:
                settlement.requeued.append(Requeue(delivery))
            else:
                add_fate(settlement, delivery, self._fate_or_letter(delivery, record))
        self._site.persist(holdings.settle, holder_id, settlement)
        if not may_wake:
            journal.path_of(folder, holder_id).unlink(missing_ok=True)
        if settlement.requeued:
            logger.info("Put back %d tasks that a dead process held.", len(settlement.requeued))
        self._site.meter.post(force=True)
        return True

    def _is_my_turn(self, holder_id: str) -> bool:
        """Two workers that settled one holder at once would each call its errbacks."""
        if holder_id not in self._turns:
            self._turns[holder_id] = (
                self._broker.limits.reserve(f"recover:{holder_id}", _TURN) + time.monotonic()
            )
        return self._turns[holder_id] <= time.monotonic()

    def _fate_of_unread(self, delivery: Delivery, alone: bool) -> Fate:
        """Decoding it may be what killed the process, so its body is not read here."""
        try:
            headers = unpack(delivery.payload).headers
        except MessageError:
            return Requeue(delivery)
        if not (alone or headers.get("compression") or len(delivery.payload) > _LARGE):
            return Requeue(delivery)
        deaths = count + 1 if type(count := headers.get(DEATHS_HEADER)) is int else 1
        if deaths < self._site.app.conf.task_max_deliveries:
            return Requeue(delivery, with_headers(delivery, {DEATHS_HEADER: deaths}))
        task_id, name = headers.get("id"), headers.get("task")
        reason = f"worker lost {deaths} times while reading it"
        logger.error("Set aside task %.200r: %s. It is kept as a dead letter.", task_id, reason)
        if is_usable_id(task_id):
            self._admission.endings.never_ran(Context(id=task_id, task=str(name)), WorkerLostError(reason))
        return dead_letter(delivery, reason, task_id, name)

    def _fate_or_letter(self, delivery: Delivery, record: Record | None) -> Fate:
        """One odd message must not keep the others from being recovered."""
        try:
            return self._fate_of_started(delivery, record)
        except StorageError:
            raise
        except Exception as error:
            return dead_letter(delivery, f"worker lost, and its task cannot be settled here: {error!r}")

    def _fate_of_started(self, delivery: Delivery, record: Record | None) -> Fate:
        result = record.finished.get(delivery.seq) if record else None
        if result == b"":
            return None
        job = self._admission.read(delivery)
        if result:
            self._site.app.backend.store_encoded([(job.request.id, result)])
            return None
        endings, death = self._admission.endings, record.death if record else None
        if job.request in self._admission.revoked and not (death and death.time_limit):
            endings.revoked(job, "terminated", -death.exit_code if death and death.exit_code else None)
            return None
        if meta := self._stored_outcome(job):
            if job.request.chord:  # it may have died between storing and counting
                job.plan.task.backend.on_chord_part_return(job.request, meta["status"], meta["result"])
            endings.account(job.request, meta["status"], None, None)
            return None
        return endings.lost(job, death, certain=record is not None)

    def _stored_outcome(self, job: Job) -> dict[str, Any] | None:
        backend = job.plan.task.backend
        if not job.plan.tracer.wants_error(job.request) or getattr(backend, "reply_to", None):
            return None
        meta: dict[str, Any] = backend.get_task_meta(job.request.id, cache=False)
        if meta["status"] not in states.READY_STATES:
            return None
        # An id that is used again, as when a dead letter is resent, still has its earlier result.
        done, sent = meta.get("date_done"), job.request.get(SENT_HEADER)
        return meta if done and sent and self._admission.instant(str(done)) >= sent else None
