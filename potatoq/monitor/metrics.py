"""Prometheus metrics, for the dashboard's /metrics and for a worker's own port."""

from __future__ import annotations

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar
from wsgiref.types import StartResponse, WSGIEnvironment

from potatoq.core.flow.steering import Waiting
from potatoq.core.scheduler.api import Schedules
from potatoq.core.scheduler.status import Listing, Status
from potatoq.core.support.daemons import Daemon
from potatoq.core.support.imports import require
from potatoq.core.wire.activity import RUNTIME_BOUNDS
from potatoq.exceptions import StorageError
from potatoq.monitor.api import Monitor, QueueStatus
from potatoq.monitor.serving import listen, split_address
from potatoq.monitor.snapshot import Snapshot
from potatoq.monitor.workers import WorkerStatus
from potatoq.states import FAILURE, SUCCESS

require("prometheus_client", "dashboard")

from prometheus_client import generate_latest  # noqa: E402
from prometheus_client.core import (  # noqa: E402
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

logger = logging.getLogger("potatoq.monitor")

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OLDEST_READING = 150.0  # Prometheus advises a scrape at least every two minutes
_MOST_KEYS = 20

T = TypeVar("T")

# A name, its help, and how to read it from a thing. A name that ends in _total is a counter.
_Reading = tuple[str, str, Callable[[T], float | None]]

_OF_QUEUES: list[_Reading[QueueStatus]] = [
    ("queue_ready", "Tasks that wait for a worker.", lambda queue: queue.ready),
    ("queue_parked", "Tasks that wait for their ETA.", lambda queue: queue.parked),
    ("queue_age_seconds", "How long ago the next task was sent.", lambda q: q.age if q.ready else 0),
    ("queue_paused", "1 if the queue is paused.", lambda queue: queue.pause is not None),
    ("queue_workers", "Live workers that consume the queue.", lambda queue: queue.workers),
]
_OF_WORKERS: list[_Reading[WorkerStatus]] = [
    ("worker_healthy", "1 if it passes the health check.", lambda worker: not worker.problem(time.time())),
    ("worker_stopping", "1 if it is shutting down.", lambda worker: worker.is_stopping),
    ("worker_crashes", "Processes that died in a row outside any task.", lambda worker: worker.crashes),
    ("worker_busy", "Tasks that it is running.", lambda worker: worker.busy),
    ("worker_concurrency", "Tasks that it can run at once.", lambda worker: worker.concurrency),
]
_OF_ENTRIES: list[_Reading[Status]] = [
    ("schedule_paused", "1 if the entry is paused.", lambda entry: entry.state == "paused"),
    ("schedule_overdue", "1 if a run is overdue.", lambda entry: entry.overdue),
    ("schedule_lag_seconds", "How late its oldest unsent fire is.", lambda entry: entry.lag),
    (
        "schedule_last_success_timestamp_seconds",
        "When a run last succeeded.",
        lambda entry: entry.last_success.timestamp() if entry.last_success else None,
    ),
    ("schedule_consecutive_failures", "Runs that failed in a row.", lambda entry: entry.failures),
    ("schedule_skipped_total", "Fires that were not sent.", lambda entry: entry.skipped),
    ("schedule_dropped_total", "Runs that were sent and not started.", lambda entry: entry.dropped),
]


class Metrics:
    """Workers are read at each scrape. What can be slow to count comes from snapshots, which pages share."""

    def __init__(self, monitor: Monitor, schedules: Schedules[object]) -> None:
        self._monitor = monitor
        self.queues = Snapshot(monitor.queues)
        self.waiting = Snapshot(monitor.waiting)
        self.dead = Snapshot(monitor.dead.count)
        self.entries = Snapshot(lambda: _text(_of_entries(schedules.listing(next=0))))

    def exposition(self, worker_id: str | None = None) -> bytes:
        """The broker's metrics, and those of one worker or of all."""
        try:
            parts = [_text(self._of_fleet(worker_id)), self.entries.get(OLDEST_READING)]
        except StorageError as error:
            logger.warning("Cannot read the metrics: %s", error)
            parts = []
        is_up = GaugeMetricFamily("potatoq_broker_up", "1 if the broker answered.", bool(parts))
        return b"".join([_text([is_up]), *parts])

    def _of_fleet(self, worker_id: str | None) -> Iterator[Metric]:
        workers = self._monitor.workers()
        for snapshot in self.dead, self.queues, self.waiting, self.entries:
            snapshot.refresh()  # all at once, each in its own thread
        yield GaugeMetricFamily("potatoq_workers", "Live workers.", len(workers))
        yield GaugeMetricFamily("potatoq_dead_letters", "Dead letters.", self.dead.get(OLDEST_READING))
        queues = self.queues.get(OLDEST_READING)
        yield from _families(_OF_QUEUES, ["queue"], {(each.name,): each for each in queues})
        yield from _of_rules(self.waiting.get(OLDEST_READING))
        workers = [each for each in workers if worker_id in (None, each.id)]
        yield from _families(_OF_WORKERS, ["worker"], {(each.hostname,): each for each in workers})
        yield from _activity(workers)


def _text(metrics: Iterable[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: metrics)
    return generate_latest(collector)


def _of_rules(waiting: list[Waiting]) -> Iterator[Metric]:
    """Each key is a series of its own, so only those with the most calls are given."""
    totals: Counter[tuple[str, ...]] = Counter()
    for each in waiting:
        totals[each[:3]] += each.calls
    labels = ["queue", "task", "rule"]
    by_key: dict[tuple[str, ...], int] = {each[:4]: each.calls for each in waiting[:_MOST_KEYS]}
    yield from _families([("flow_waiting", "Calls that wait on a flow rule.", float)], labels, totals)
    yield from _families([("flow_key_waiting", "Those of one key.", float)], [*labels, "key"], by_key)


def _of_entries(listing: Listing) -> Iterator[Metric]:
    """Without their stored state, entries would all look well and their counters reset."""
    known = [] if listing.unreachable else listing.entries
    in_force: dict[tuple[str, ...], Status] = {
        (each.name, each.task): each for each in known if each.state != "archived"
    }
    return _families(_OF_ENTRIES, ["entry", "task"], in_force)


def _families(
    readings: list[_Reading[T]], labels: list[str], things: Mapping[tuple[str, ...], T]
) -> Iterator[Metric]:
    for name, help_text, read in readings:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"potatoq_{name}", help_text, labels=labels)
        for values, thing in things.items():
            if (value := read(thing)) is not None:
                family.add_metric(values, value)
        yield family


def _activity(workers: Iterable[WorkerStatus]) -> list[Metric]:
    outcomes = CounterMetricFamily(
        "potatoq_tasks", "Runs, by how they ended.", labels=["worker", "task", "state"]
    )
    runtimes = HistogramMetricFamily("potatoq_task_runtime_seconds", "Run times.", labels=["worker", "task"])
    waits = GaugeMetricFamily(
        "potatoq_queue_wait_seconds", "How long the latest tasks had waited.", labels=["worker", "queue"]
    )
    bounds = [*map(str, RUNTIME_BOUNDS), "+Inf"]
    for worker in workers:
        for task, counts in worker.activity.tasks.items():
            # Counters start at zero, or Prometheus's `increase` would miss a first failure.
            for state, count in ({SUCCESS: 0, FAILURE: 0} | counts.states).items():
                outcomes.add_metric([worker.hostname, task, state], count)
            buckets = list(zip(bounds, itertools.accumulate(counts.buckets), strict=False))
            runtimes.add_metric([worker.hostname, task], buckets, counts.seconds)
        for queue, seconds in worker.activity.waits.items():
            waits.add_metric([worker.hostname, queue], seconds)
    return [outcomes, runtimes, waits]


def serve(monitor: Monitor, schedules: Schedules[object], worker_id: str, address: str) -> Callable[[], None]:
    """Answer scrapes at `[HOST:]PORT` from a thread, until the returned function is called."""
    metrics = Metrics(monitor, schedules)

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        body = metrics.exposition(worker_id)
        start_response("200 OK", [("Content-Type", CONTENT_TYPE)])
        return [body]

    server = listen(respond, *split_address(address))
    Daemon("metrics", server.serve_forever).start()

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return stop
