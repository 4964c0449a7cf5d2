"""Orders that change how tasks are run. Each of a worker's processes carries them out on its own copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from potatoq.worker.site import Site


def _rate_limit(site: Site, task: str, rate: Any) -> None:
    site.app.tasks[task].rate_limit = rate


def _time_limit(site: Site, task: str, hard: float | None, soft: float | None) -> None:
    known = site.app.tasks[task]
    known.time_limit, known.soft_time_limit = hard, soft


def _add_queue(site: Site, name: str, **options: Any) -> None:
    given = {option: value for option, value in options.items() if value is not None}
    site.app.publisher.queues.select_add(name, **given)


def _cancel_queue(site: Site, name: str) -> None:
    site.app.publisher.queues.deselect([name])


def _events(site: Site, enabled: bool) -> None:
    site.options.task_events = enabled


def _batches(site: Site, enabled: bool) -> None:
    site.options.batches = enabled


ORDERS: dict[str, Callable[..., None]] = {
    "rate_limit": _rate_limit,
    "time_limit": _time_limit,
    "add_queue": _add_queue,
    "cancel_queue": _cancel_queue,
    "events": _events,
    "batches": _batches,
}


def apply(site: Site, order: str, arguments: dict[str, Any]) -> None:
    if order not in ORDERS:
        raise ValueError(f"The {site.options.pool} pool cannot {order}.")
    ORDERS[order](site, **arguments)
