"""A running worker, as remote control and the registry see it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from potatoq.brokers.ports.queues import QueueSpec
from potatoq.worker import tuning
from potatoq.worker.site import Site

if TYPE_CHECKING:
    from potatoq.worker.engine import Engine

# Takes an order's name and arguments. Raises ValueError for one that cannot be carried out.
Obey = Callable[[str, dict[str, Any]], Any]

ACTIVE_SHOWN = 50


class Node:
    def __init__(self, site: Site, obey: Obey) -> None:
        self._obey = obey
        self.app = site.app
        self.hostname = site.hostname
        self.worker_id = site.worker_id
        self.pid = site.pid
        self.started_at = site.started_at
        self.options = site.options
        self.consumer = site.consumer

    @property
    def events_enabled(self) -> bool:
        return bool(self.options.task_events)

    def requests(self) -> list[dict[str, Any]]:
        """Celery's description of each held task, with its `state`: "active" or "reserved"."""
        return list(self._obey("requests", {}))

    def summaries(self) -> list[dict[str, Any]]:
        """Of running tasks, and short however large their arguments are."""
        return list(self._obey("summaries", {}))

    def busy(self) -> int:
        return int(self._obey("busy", {}) or 0)

    def totals(self) -> dict[str, int]:
        return dict(self._obey("totals", {}))

    def pool_info(self) -> dict[str, Any]:
        options = self.options
        module = "thread" if options.pool == "threads" else options.pool
        return {
            "implementation": f"celery.concurrency.{module}:TaskPool",
            "max-concurrency": options.concurrency,
            "max-tasks-per-child": options.max_tasks_per_child or "N/A",
            "put-guarded-by-semaphore": False,
            "timeouts": (options.soft_time_limit or 0, options.time_limit or 0),
            **self._obey("pool_info", {}),
        }

    def queues(self) -> list[QueueSpec]:
        return self.app.publisher.queues.consumed()

    def tell(self, order: str, **arguments: Any) -> None:
        self._obey(order, arguments)


def obey_in_process(engine: Engine, order: str, arguments: dict[str, Any]) -> Any:
    """For the process that has the engine."""
    match order:
        case "requests":
            return engine.requests()
        case "summaries":
            return engine.summaries(ACTIVE_SHOWN)
        case "busy":
            return len(engine.feed.running)
        case "totals":
            return engine.totals()
        case "pool_info":
            return {"processes": [os.getpid()], "max-concurrency": engine.slots}
        case "terminate":
            return engine.terminate(**arguments)
        case "shutdown":
            return engine.stop()
        case "grow" | "shrink" if engine.site.options.pool != "solo":
            slots = engine.slots + arguments["n"] * (1 if order == "grow" else -1)
            if not 1 <= slots <= engine.site.options.most_slots:
                raise ValueError(f"The pool cannot have {slots} slots.")
            engine.slots = engine.site.options.concurrency = slots
        case _:
            tuning.apply(engine.site, order, arguments)
    return engine.settings_changed()
