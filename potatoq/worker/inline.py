"""A worker in one process: every pool but prefork."""

from __future__ import annotations

import functools
import threading
from contextlib import suppress
from typing import Any

from potatoq import signals
from potatoq.exceptions import StorageError
from potatoq.utils import uuid
from potatoq.worker import forks
from potatoq.worker.engine import UNWIND_SECONDS, Engine
from potatoq.worker.node import Node, obey_in_process
from potatoq.worker.pools import open_pool
from potatoq.worker.service import Service
from potatoq.worker.shutdown import Shutdown
from potatoq.worker.site import Site


def run_inline(site: Site, shutdown: Shutdown, owns_process: bool) -> bool:
    """Returns whether tasks are still running that could not be ended."""
    if site.options.pool == "solo":
        site.app.loader.init_worker_process()
        signals.worker_process_init.send(None)
    holder_id, ended = uuid(), threading.Event()
    engine = Engine(site, site.board.slot(0), holder_id, site.options.concurrency)
    service = Service(site, Node(site, functools.partial(_obey, engine, shutdown)))
    shutdown.on_change = engine.stop
    watcher = threading.Thread(target=_watch, args=(engine, shutdown, ended, owns_process), daemon=True)
    watcher.start()
    try:
        service.start()
        if shutdown.has_begun:
            engine.stop()
        engine.run(open_pool(engine))
    finally:
        shutdown.warm()
        ended.set()
        watcher.join()
        shutdown.announce()
        if not engine.feed.is_settled:
            service.child_died(holder_id)
        service.finish()
    return bool(engine.feed.running)


def _obey(engine: Engine, shutdown: Shutdown, order: str, arguments: dict[str, Any]) -> Any:
    return shutdown.warm() if order == "shutdown" else obey_in_process(engine, order, arguments)


def _watch(engine: Engine, shutdown: Shutdown, ended: threading.Event, owns_process: bool) -> None:
    """The engine's own thread may be inside a task when the worker is told to stop."""
    engine.site.stopping.wait()
    while not ended.wait(0.02):
        shutdown.announce()
        if shutdown.is_overdue:
            engine.abandon()
            is_solo = engine.site.options.pool == "solo" and owns_process
            if is_solo and not ended.wait(UNWIND_SECONDS) and engine.feed.running:
                # The task will not give up the main thread. The next worker here settles the journal.
                with suppress(StorageError):
                    engine.site.app.broker.registry.leave(engine.site.worker_id)
                forks.exit_now(1)
