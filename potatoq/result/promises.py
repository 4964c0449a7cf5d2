"""`result.then(callback)`. The callback runs on whichever thread first learns that the result is ready."""

from __future__ import annotations

import logging
import threading
from typing import Any

from potatoq.backends.waiting import checked
from potatoq.backends.watches import News
from potatoq.exceptions import StorageError

logger = logging.getLogger("celery.result")
_lock = threading.RLock()  # vine's promises are not safe across threads


def when_ready(result: Any, callback: Any, on_error: Any) -> Any:
    with _lock:
        is_first = "on_ready" not in vars(result)
        promised = result.on_ready.then(callback, on_error)
        if result._cache:
            fulfil(result)
        elif is_first:
            _watch(result)
        return promised


def fulfil(result: Any) -> None:
    with _lock:
        if not result.on_ready.ready:
            result.on_ready(result)


def when_all_ready(results: Any, members: list[Any], callback: Any, on_error: Any) -> Any:
    from vine import promise

    all_ready, missing = promise(), len(members)

    def count(_: Any) -> None:
        nonlocal missing
        if not (missing := missing - 1):
            all_ready(results)

    with _lock:
        promised = all_ready.then(callback, on_error)
        for member in members:
            member.then(count)
        if not members:
            all_ready(results)
        return promised


def _watch(result: Any) -> None:
    hub = result.backend.waiters.hub

    def settle(meta: Any) -> None:
        try:
            if isinstance(meta, Exception):
                result.on_ready.throw(meta)
            else:
                result._maybe_set_cache(meta)
        except Exception:
            logger.exception("A callback for the result of task %s failed", result.id)

    def receive(news: News) -> None:
        meta = news[-1][1]
        if isinstance(meta, StorageError):
            return
        if isinstance(meta, Exception) or meta["status"] in result.backend.READY_STATES:
            hub.unsubscribe([result.id], receive)
            settle(meta)

    hub.subscribe([checked(result.id)], receive)
