"""All that a worker does besides running tasks, kept apart so that a long task stalls none of it."""

from __future__ import annotations

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from potatoq import signals
from potatoq.brokers import kind_of
from potatoq.exceptions import StorageError
from potatoq.scheduler import Scheduler
from potatoq.utils.instants import as_seconds
from potatoq.worker import control
from potatoq.worker.node import ACTIVE_SHOWN, Node
from potatoq.worker.outage import GaveUp
from potatoq.worker.presence import Presence
from potatoq.worker.recovery import Recovery
from potatoq.worker.site import Site

logger = logging.getLogger("celery.apps.worker")

_CLEANING_INTERVAL = 300.0


class Service:
    def __init__(self, site: Site, node: Node) -> None:
        self._site = site
        self._node = node
        self._presence = Presence(site)
        self._recovery = Recovery(site)
        self._scheduler: Scheduler | None = None
        self._dead_children: set[str] = set()
        self._recovery_due = threading.Event()
        self._finished = threading.Event()
        self._threads: list[threading.Thread] = []
        self._to_stop = ExitStack()

    def start(self, first: bool = True) -> None:
        """`first` is false for one that replaces a service that died."""
        site, listening = self._site, threading.Event()
        runs_beside_tasks = site.options.pool != "prefork" and site.consumer.controller.owns_process
        if runs_beside_tasks and kind_of(site.app.broker_url()) != "memory":
            self._presence.hire_stand_in()
        self._hear_threads()
        self._spawn("heartbeat", self._beat, self._finished)
        self._spawn("recovery", self._recover, self._finished)
        self._spawn("cleaning", self._clean, self._finished)
        self._spawn("status", self._gather_details, self._finished)
        self._spawn("control", lambda: control.serve(self._node, self._finished, listening), self._finished)
        if site.options.run_scheduler or site.options.beat:
            scheduler = self._scheduler = Scheduler(site.app, site.worker_id, beat=site.options.beat)
            self._spawn("scheduler", lambda: scheduler.run(site.stopping), site.stopping)
        if site.options.metrics_port:
            from potatoq.monitor import metrics

            self._to_stop.callback(metrics.serve(site.app, site.worker_id, site.options.metrics_port))
        site.consumer.node = self._node
        self._to_stop.enter_context(site.consumer.controller.steps_running())
        listening.wait(5)
        if first:
            signals.worker_ready.send(site.consumer)
            logger.info("%s ready.", site.hostname)
        site.board.is_open = True

    def child_died(self, holder_id: str) -> None:
        self._dead_children.add(holder_id)
        self._recovery_due.set()

    def finish(self) -> None:
        """Call once no task runs any more."""
        site = self._site
        site.stopping.set()
        self._to_stop.close()
        self._finished.set()
        self._recovery_due.set()
        deadline = time.monotonic() + 5
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._presence.dismiss_stand_in()
        with suppress(StorageError, GaveUp):
            if self._dead_children:
                self._recovery.sweep(self._dead_children, trust_leases=False)
            self._recovery.look_again(float("inf"))
            site.app.broker.registry.leave(site.worker_id)
        site.flush()

    def _hear_threads(self) -> None:
        """A bootstep's timer or thread may raise WorkerShutdown."""
        earlier = threading.excepthook
        threading.excepthook = lambda failure: self._site.stop_if_asked(failure.exc_value) or earlier(failure)
        self._to_stop.callback(setattr, threading, "excepthook", earlier)

    def _spawn(self, name: str, work: Callable[[], None], until: threading.Event) -> None:
        def keep_working() -> None:
            self._site.app.set_current()
            while not until.is_set():
                try:
                    return work()
                except GaveUp:
                    return None
                except BaseException as error:  # the project's hooks run here, and may exit
                    if not self._site.stop_if_asked(error):
                        logger.exception("The worker's %s thread failed, and starts again.", name)
                    until.wait(1)
            return None

        self._threads.append(threading.Thread(target=keep_working, name=f"potatoq-{name}", daemon=True))
        self._threads[-1].start()

    def _beat(self) -> None:
        presence = self._presence
        while True:
            pause = presence.interval
            try:
                presence.beat()
            except StorageError as error:
                pause = min(pause, max(presence.outage.failed(error), 0.5))
                if presence.has_given_up and not self._site.stopping.is_set():
                    logger.critical(
                        "Shutting down: the broker is away, and the settings allow no more retries."
                    )
                    self._site.consumer.controller.stop(exitcode=1)
            if self._finished.wait(pause):
                return

    def _gather_details(self) -> None:
        site = self._site
        while True:
            is_busy = any(slot.running.started_at or slot.progress.busy for slot in site.board)
            last_pass = self._scheduler and not site.stopping.is_set() and self._scheduler.last_pass
            self._presence.details = {
                "activity": site.meter.report(),
                "active": self._node.summaries()[:ACTIVE_SHOWN] if is_busy else [],
                "schedule_lag": time.time() - last_pass if last_pass else None,
            }
            if self._finished.wait(self._presence.interval):
                return

    def _recover(self) -> None:
        while not self._finished.is_set():
            self._recovery_due.clear()
            with suppress(StorageError):  # the heartbeat reports outages
                self._recovery.sweep(self._dead_children, self._presence.is_steady)
            self._recovery_due.wait(0.25 if self._dead_children else self._presence.interval)

    def _clean(self) -> None:
        app, pause = self._site.app, random.uniform(10, 60)
        while not self._finished.wait(pause):
            pause = _CLEANING_INTERVAL
            with suppress(StorageError):
                if keep := as_seconds(app.conf.dead_letter_expires):
                    app.broker.dead_letters.expire(time.time() - keep)
                app.backend.cleanup()
