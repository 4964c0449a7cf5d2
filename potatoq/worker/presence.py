"""The heartbeat that keeps a worker's tasks its own, and tells monitors how it is doing."""

from __future__ import annotations

import logging
import pickle
import time
from typing import Any

from potatoq._version import __version__
from potatoq.exceptions import ImproperlyConfigured, StorageError, StorageRefused
from potatoq.protocol import json
from potatoq.utils.nodenames import gethostname
from potatoq.worker.outage import Outage
from potatoq.worker.site import Site
from potatoq.worker.stand_in import StandIn

logger = logging.getLogger("celery.worker.consumer.connection")


class Presence:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.outage = Outage("reach the broker")
        self.interval = min(2.0, site.lease / 5)
        self.details: dict[str, Any] = {}  # what takes longer to find out than a heartbeat may wait
        self._beat_at = self._steady_since = float("-inf")
        self._stand_in: StandIn | None = None

    def hire_stand_in(self) -> None:
        """For a heartbeat that shares its interpreter with tasks."""
        site = self._site
        try:
            config = pickle.dumps(site.app.broker_config(site.app.broker_url()))
            self._stand_in = StandIn(config, site.worker_id, site.lease, self.interval)
        except Exception as error:
            logger.warning(
                "Cannot start a process for the heartbeat (%s). A task that keeps the interpreter to itself "
                "for %g s will make this worker look dead.",
                error,
                site.lease,
            )

    def dismiss_stand_in(self) -> None:
        stand_in, self._stand_in = self._stand_in, None
        if stand_in:
            stand_in.dismiss()

    def beat(self) -> None:
        site, asked_at = self._site, time.time()
        info = json.dumps(self._describe())
        if stand_in := self._stand_in:
            stand_in.note(info)
        site.app.broker.registry.heartbeat(site.worker_id, info, site.lease)
        site.board.note_heartbeat(asked_at, time.time(), site.lease)
        now = time.monotonic()
        if self.outage.failures or now - self._beat_at > site.lease / 2:
            self._steady_since = now
        self._beat_at = now
        self.outage.ended()

    @property
    def is_steady(self) -> bool:
        """After an outage every lease looks dead. The living get time to renew theirs."""
        now, lease = time.monotonic(), self._site.lease
        return now - self._beat_at < lease / 2 and now - self._steady_since > lease * 2 / 3

    def connect(self) -> bool:
        """The first heartbeat. False if the worker was told to stop before the broker answered."""
        app = self._site.app
        wanted = app.conf.first("broker_connection_retry_on_startup", "broker_connection_retry")
        retries = app.conf.broker_connection_max_retries or None if wanted else 0
        while not self._site.stopping.is_set():
            try:
                self.beat()
            except StorageError as error:
                from potatoq.app.outbox import NO_BROKER_HINT

                problem = str(error).rstrip(".") + ("" if app.has_chosen_broker else f". {NO_BROKER_HINT}")
                if isinstance(error, StorageRefused) or self.outage.failures == retries:
                    raise ImproperlyConfigured(
                        f"Cannot use the broker at {app.broker.url}: {problem}"
                    ) from None
                time.sleep(self.outage.failed(StorageError(problem)))
            else:
                logger.info("Connected to %s", app.broker.url)
                return True
        return False

    @property
    def has_given_up(self) -> bool:
        """Once up, a worker waits out any outage unless the project has set a limit."""
        conf = self._site.app.conf
        if not conf.broker_connection_retry:
            return self.outage.failures > 0
        limit = conf.value_set_for("broker_connection_max_retries") and conf.broker_connection_max_retries
        return bool(limit and self.outage.failures > limit)

    def _describe(self) -> dict[str, Any]:
        site, now = self._site, time.monotonic()
        slots = [(slot.progress, bool(slot.running.started_at)) for slot in site.board]
        processes = sum(bool(progress.seen_at) for progress, _ in slots)
        fetching = [progress.seen_at for progress, in_task in slots if progress.seen_at and not in_task]
        return {
            "hostname": site.hostname,
            "host": gethostname(),
            "pid": site.pid,
            "app": site.app.main,
            "version": __version__,
            "started_at": site.started_at,
            "heartbeat_at": time.time(),
            "pool": site.options.pool,
            "concurrency": (site.options.pool == "prefork" and processes) or site.options.concurrency,
            "queues": [queue.name for queue in site.app.publisher.queues.consumed()],
            "processed": sum(progress.processed for progress, _ in slots),
            "busy": sum(max(progress.busy, in_task) for progress, in_task in slots),
            "fetch_lag": now - min(fetching, default=now),
            "active": [],
            "schedule_lag": None,
            **self.details,
        }
