"""Which of the messages just taken can run now, and what becomes of the others."""

from __future__ import annotations

import logging
import time
from collections import Counter

from potatoq import signals
from potatoq.app import trace
from potatoq.app.context import Context
from potatoq.app.instrumented import runner_for
from potatoq.app.task import Task
from potatoq.brokers.ports.queues import Delivery, Requeue, Settlement
from potatoq.exceptions import MessageError, NotRegistered, Retry, StorageError
from potatoq.protocol.envelope import Message, unpack
from potatoq.protocol.serializers import Decoder
from potatoq.protocol.task import COPY_HEADER, TURN_HEADER
from potatoq.utils.imports import symbol_by_name
from potatoq.utils.instants import aware
from potatoq.utils.text import printable
from potatoq.utils.time import rate
from potatoq.worker.endings import Endings
from potatoq.worker.jobs import Fate, Job, Plan, add_fate, unread_request, with_headers
from potatoq.worker.request import Request
from potatoq.worker.site import Site
from potatoq.worker.turns import LocalLimits

logger = logging.getLogger("celery.worker.consumer")

_CLOCK_TRUSTED_FOR = 10.0
_TURN_KEPT_FOR = 1.0
_INFLATE_FOR = 0.05  # a batch is bounded by its stored size, which says little of its size in memory


class Admission:
    def __init__(self, site: Site, fence: trace.Fence | None = None) -> None:
        self._site = site
        self._app = site.app
        self._fence = fence
        self._decoder = Decoder(site.app.conf.accept_content)
        self._plans: dict[str, Plan] = {}
        self._earlier_totals: Counter[str] = Counter()
        self._clock_offset, self._clock_read_at = 0.0, -_CLOCK_TRUSTED_FOR
        self.endings = Endings(site)
        self._revoked = site.revoked
        site.app.publisher.outbox.before_retry = self._record_retry

    def totals(self) -> Counter[str]:
        return self._earlier_totals + Counter(
            {name: plan.started for name, plan in list(self._plans.items())}
        )

    def forget_plans(self) -> None:
        self._earlier_totals, self._plans = self.totals(), {}

    def admit(self, deliveries: list[Delivery], others: Settlement) -> list[Job]:
        """The jobs to run. Every other delivery gets its fate in `others`."""
        decoder, hostname, plans, read = self._decoder, self._site.hostname, self._plans, Context.from_message
        watch_all = bool(
            self._site.options.task_events
            or self._revoked.keys
            or signals.task_received.receivers
            or trace.logger.isEnabledFor(logging.INFO)
        )
        jobs, rest, began = [], iter(deliveries), time.monotonic()
        for delivery in rest:
            message = request = None
            try:
                message = unpack(delivery.payload)
                request = read(message, decoder, hostname)
                headers = vars(request)
                plan = plans.get(headers["task"]) or self._plan(headers["task"])
                job = Job(delivery, message, request, plan, watch_all)
                if (
                    plan.is_special
                    or request.eta
                    or request.expires
                    or headers["time_limit"]
                    or headers["soft_time_limit"]
                    or "periodic" in headers
                    or "celery_beat_task" in headers
                    or COPY_HEADER in headers
                ) and (wait := self._examine(job)):
                    others.requeued.append(wait)
                else:
                    jobs.append(job)
            except StorageError:
                others.requeued.append(Requeue(delivery, due=time.time() + 1))
            except Exception as error:
                add_fate(others, delivery, self._refuse(delivery, message, request, error))
            if message and "compression" in message.headers and time.monotonic() - began > _INFLATE_FOR:
                others.requeued += map(Requeue, rest)
        return jobs

    def read(self, delivery: Delivery) -> tuple[Message, Context]:
        """Raises whatever the message's decoder raises."""
        message = unpack(delivery.payload)
        return message, Context.from_message(message, self._decoder, self._site.hostname)

    def plan_for(self, name: str) -> Plan:
        """Raises NotRegistered."""
        return self._plans.get(name) or self._plan(name)

    def _record_retry(self, task: Task, request: Context, retry: Retry) -> None:
        plan = self._plans.get(task.name)
        (plan.tracer if plan else trace.Tracer(task, persist=self._site.persist)).record_retry(request, retry)

    def _plan(self, name: str) -> Plan:
        site, task = self._site, self._app.tasks[name]
        defer = task.backend is self._app.backend
        tracer = trace.Tracer(task, defer=defer, persist=site.persist, fence=self._fence)
        request_cls = symbol_by_name(task.Request)
        per_second = 0 if self._app.conf.worker_disable_rate_limits else rate(task.rate_limit)
        plan = self._plans[name] = Plan(
            task,
            tracer,
            runner_for(tracer),
            None if request_cls is Request else request_cls,
            _own(task.soft_time_limit, self._app.conf.task_soft_time_limit, site.options.soft_time_limit),
            _own(task.time_limit, self._app.conf.task_time_limit, site.options.time_limit),
            1 / per_second if per_second else 0.0,
        )
        plan.is_special = bool(plan.request_cls or plan.soft_limit or plan.hard_limit or plan.spacing)
        return plan

    def _examine(self, job: Job) -> Requeue | None:
        """Raises if the message's times are not times. Returns how to put it back, if it must wait."""
        request, plan = job.request, job.plan
        job.watched = True
        job.soft_limit = float(request.soft_time_limit or plan.soft_limit)
        job.hard_limit = float(request.time_limit or plan.hard_limit)
        if request.expires and _instant(request.expires) <= self._now():
            job.expired = True
            return None
        if self._revoked.keys and request in self._revoked:
            return None
        if request.eta and (due := _instant(request.eta)) > self._now():
            if self._site.options.task_events:
                self._site.events.received(request)
            return Requeue(job.delivery, due=due)
        return self._wait_for_turn(job) if plan.spacing else None

    def _wait_for_turn(self, job: Job) -> Requeue | None:
        now, booked = self._now(), job.request.get(TURN_HEADER)
        # Turns that passed while no worker ran would otherwise all be taken at once.
        if booked and now - booked < max(job.plan.spacing, _TURN_KEPT_FOR):
            return None
        if self._app.conf.task_rate_limit_scope == "cluster":
            wait = self._app.broker.limits.reserve(f"rate:{job.request.task}", job.plan.spacing)
        else:
            key = f"{self._site.hostname}:{job.request.task}:{job.plan.spacing}"
            wait = LocalLimits(self._site.folder).reserve(key, job.plan.spacing)
        if wait <= 0:
            return None
        return Requeue(job.delivery, with_headers(job.delivery, {TURN_HEADER: now + wait}), now + wait)

    def _now(self) -> float:
        """On the broker's clock, which is the one that releases parked messages."""
        if time.monotonic() - self._clock_read_at > _CLOCK_TRUSTED_FOR:
            # Taken as of before the call, the offset errs on the late side, so nothing is parked twice.
            asked_at = time.time()
            self._clock_offset = self._app.broker.now() - asked_at
            self._clock_read_at = time.monotonic()
        return time.time() + self._clock_offset

    def _refuse(
        self, delivery: Delivery, message: Message | None, request: Context | None, error: Exception
    ) -> Fate:
        request = request or unread_request(delivery)
        name, sender = request.task, self._site.consumer
        if isinstance(error, NotRegistered):
            reason = f"unregistered task {name!r:.200}"
            logger.error(
                "Received unregistered task of type %.200r. It is kept as a dead letter. Does this worker "
                "import the task's module?",
                name,
            )
            signals.task_unknown.send(sender, message=message, exc=error, name=name, id=request.id)
        else:
            reason = f"unreadable message: {type(error).__name__}: {error!s:.500}"
            logger.error("Set aside an %s. It is kept as a dead letter.", printable(reason))
            signals.task_rejected.send(sender, message=message, exc=error)
        return self.endings.set_aside(delivery, request, reason, error)


def _instant(text: str) -> float:
    try:
        return aware(text).timestamp()
    except (TypeError, ValueError):
        raise MessageError(f"{text!r:.80} is not an ISO 8601 time") from None


def _own(of_task: float | None, of_app: float | None, of_worker: float | None) -> float:
    """A flag on the worker beats the app's setting, but not the task's own option."""
    return float((of_worker if of_task == of_app else of_task) or 0)
