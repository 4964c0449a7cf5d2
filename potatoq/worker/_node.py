"""A running worker, as remote control sees it."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, cast

from potatoq.core.process.service import Service
from potatoq.core.run.calls import Call
from potatoq.core.storage.ports.queues import QueueSpec
from potatoq.worker._options import Options

if TYPE_CHECKING:
    from potatoq.app import Celery
    from potatoq.worker.autoscale import Autoscaler
    from potatoq.worker.request import Request


class Node:
    autoscaler: Autoscaler | None = None

    def __init__(self, app: Celery, options: Options, service: Service) -> None:
        context, engine = service.context, service.engine
        self._service, self._fetcher, self._dispatcher = service, engine.fetcher, engine.dispatcher
        self.app, self.options = app, options
        self.hostname = context.hostname
        self.worker_id = context.worker_id
        self.pid = context.pid
        self.started_at = context.started_at
        self.consumer: Any = context.consumer

    # Questions

    def requests(self) -> list[dict[str, object]]:
        """Celery's description of each held task, with its `state`: "active" or "reserved"."""
        active, reserved = self._dispatcher.held()
        found = [self._describe(call, is_active=True) for call in active]
        found += [self._describe(call, is_active=False) for call in reserved]
        return list(filter(None, found))

    def running(self) -> list[Call]:
        return self._dispatcher.held()[0]

    def is_revoked(self, task_id: str) -> bool:
        return self._dispatcher.revocations.covers(task_id)

    def demand(self) -> int:
        """How many tasks this worker holds, and how many are ready in its queues."""
        ready = sum(self.app.broker.queues.depth(queue.name).ready for queue in self.queues())
        return ready + sum(map(len, self._dispatcher.held()))

    def totals(self) -> dict[str, int]:
        started = Counter(call.name for call in self.running() if call.name)
        return dict(self._dispatcher.accounts.meter.totals() + started)

    def pool_info(self) -> dict[str, object]:
        options = self.options
        module = "thread" if options.pool == "threads" else options.pool
        return {
            "implementation": f"celery.concurrency.{module}:TaskPool",
            "max-concurrency": options.concurrency,
            "max-tasks-per-child": options.max_tasks_per_child or "N/A",
            "put-guarded-by-semaphore": False,
            "timeouts": (options.soft_time_limit or 0, options.time_limit or 0),
            **(self._service.tell_pool("pool_info", {}) or {}),
        }

    def queues(self) -> list[QueueSpec]:
        return self.app.publisher.queues.consumed()

    def _describe(self, call: Call, is_active: bool) -> dict[str, object] | None:
        if not (job := self._dispatcher.lost_tasks.reader.peek(call.delivery.payload)):
            return None
        if is_active:
            job.started_at = call.started_at or call.arrived_at
            job.celery_request().worker_pid = self._service.pid_of(call.number)
        request = cast("Request", job.celery_request())
        shown = {name: getattr(request, name) for name in ("argsrepr", "kwargsrepr", "stamps")}
        return dict(request.info()) | shown | {"state": "active" if is_active else "reserved"}

    # Orders. Each raises ValueError if it cannot be carried out.

    def revoke(self, keys: list[str]) -> None:
        self._dispatcher.revoke(keys)

    def terminate(self, calls: list[Call], signum: int) -> None:
        self._service.tell_pool("terminate", {"numbers": [call.number for call in calls], "signum": signum})

    def set_rate_limit(self, task: str, limit: str | float | None) -> None:
        self.app.tasks[task].rate_limit = limit
        self._fetcher.changed()

    def set_time_limits(self, task: str, hard: float | None, soft: float | None) -> None:
        self._dispatcher.lost_tasks.reader.set_time_limits(task, (hard, soft))
        self._dispatcher.time_limits[task] = hard, soft

    def add_queue(self, name: str, **options: object) -> None:
        given = {option: value for option, value in options.items() if value is not None}
        self.app.publisher.queues.select_add(name, **given)
        self._fetcher.changed()

    def cancel_queue(self, name: str) -> None:
        self.app.publisher.queues.deselect([name])
        self._fetcher.changed()

    def resize(self, order: str, **arguments: int | None) -> None:
        """Tell the pool to "grow" or "shrink" by `n`, or to "autoscale" between `min` and `max`."""
        self._service.tell_pool(order, arguments)
        self._fetcher.changed()

    def restart_pool(self, modules: list[str] | None = None, reload: bool = False) -> None:
        self._service.tell_pool("restart", {"modules": modules, "reload": reload})
        self._fetcher.changed()
