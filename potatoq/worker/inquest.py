"""What became of a message that a dead process held."""

from __future__ import annotations

import logging
from typing import Any

from potatoq import states
from potatoq.app.context import Context
from potatoq.backends import failures
from potatoq.brokers.ports.queues import Delivery, Requeue
from potatoq.exceptions import MessageError, NotRegistered, StorageError, WorkerLostError
from potatoq.protocol.envelope import unpack
from potatoq.protocol.task import DEATHS_HEADER, SENT_HEADER
from potatoq.utils.instants import aware
from potatoq.worker.admission import Admission
from potatoq.worker.endings import lost_reason
from potatoq.worker.jobs import Fate, Job, dead_letter, deaths_with_this, unread_request, with_headers
from potatoq.worker.journal import Record
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker")

TURN_SECONDS = 5.0  # for which one worker has a dead holder to itself
_LARGE = 1024 * 1024


class Inquest:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._admission = Admission(site)
        site.app.publisher.outbox.persist = site.persist  # for the errbacks and chord bodies sent from here

    def is_of_unknown_task(self, delivery: Delivery) -> bool:
        name = unread_request(delivery).task
        return name is not None and name not in self._site.app.tasks

    def fate_of_unread(self, delivery: Delivery, alone: bool) -> Fate:
        """Decoding it may be what killed the process, so its body is not read here."""
        try:
            headers = unpack(delivery.payload).headers
        except MessageError:
            return Requeue(delivery)
        if not (alone or headers.get("compression") or len(delivery.payload) > _LARGE):
            return Requeue(delivery)
        deaths = deaths_with_this(headers)
        if deaths < self._site.app.conf.task_max_deliveries:
            return Requeue(delivery, with_headers(delivery, {DEATHS_HEADER: deaths}))
        reason = f"worker lost {deaths} times while reading it"
        return self._set_aside(delivery, unread_request(delivery), reason)

    def fate_of_started(self, delivery: Delivery, record: Record | None) -> Fate:
        """One odd message must not keep the others from being recovered."""
        result, request = record.finished.get(delivery.seq) if record else None, None
        if result == b"":
            return None
        try:
            message, request = self._admission.read(delivery)
            if result:
                self._site.app.backend.store_encoded([(request.id, result)])
                return None
            return self._examine(
                Job(delivery, message, request, self._admission.plan_for(request.task)), record
            )
        except StorageError:
            raise
        except NotRegistered:
            reason = "worker lost, and no other worker knows its task"
        except Exception as error:
            reason = f"worker lost, and its task cannot be settled here: {error!r}"
        return self._set_aside(delivery, request or unread_request(delivery), reason)

    def _set_aside(self, delivery: Delivery, request: Context, reason: str) -> Fate:
        logger.error("Set aside task %.200r: %s. It is kept as a dead letter.", request.id, reason)
        return self._admission.endings.set_aside(delivery, request, reason, WorkerLostError(reason))

    def _examine(self, job: Job, record: Record | None) -> Fate:
        endings, death = self._admission.endings, record.death if record else None
        if job.request in self._site.revoked and not (death and death.time_limit):
            endings.revoked(job, "terminated", -death.exit_code if death and death.exit_code else None)
            return None
        if meta := self._stored_outcome(job):
            return self._conclude(job, meta["status"], meta["result"], meta.get("traceback"))
        return endings.lost(job, death, certain=record is not None)

    def _conclude(self, job: Job, state: str, value: Any, traceback: str | None) -> Fate:
        """Whoever stored the outcome may have died before it told the rest of the workflow."""
        request, backend = job.request, job.plan.task.backend
        if request.chord:
            backend.on_chord_part_return(request, state, value)
        if request.chain and state in states.PROPAGATE_STATES:
            failures.abandon(backend, reversed(request.chain), value, traceback, state, store=True)
        self._admission.endings.account(request, state, None, None)
        if isinstance(value, WorkerLostError):  # an earlier recovery got this far
            return dead_letter(job.delivery, lost_reason(value), request.id, request.task)
        return None

    def _stored_outcome(self, job: Job) -> dict[str, Any] | None:
        backend = job.plan.task.backend
        if not job.plan.tracer.wants_error(job.request) or getattr(backend, "reply_to", None):
            return None
        meta: dict[str, Any] = backend.get_task_meta(job.request.id, cache=False)
        if meta["status"] not in states.READY_STATES:
            return None
        # An id that is used again, as when a dead letter is resent, still has its earlier result.
        done, sent = meta.get("date_done"), job.request.get(SENT_HEADER)
        return meta if done and sent and aware(done).timestamp() >= sent else None
