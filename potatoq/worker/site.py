"""What every part of a running worker shares."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from potatoq._state import current_call
from potatoq.exceptions import WorkerShutdown, WorkerTerminate
from potatoq.monitor.meter import Meter
from potatoq.utils import cached_property, uuid
from potatoq.worker import forks, outage
from potatoq.worker.board import Board
from potatoq.worker.options import Options
from potatoq.worker.revoked import Revoked

if TYPE_CHECKING:
    from potatoq.app import Celery
    from potatoq.events.tasks import TaskEvents
    from potatoq.scheduler.runs import Runs

T = TypeVar("T")


@dataclass
class Site:
    """Each process has its own copy. A supervisor touches none of the parts that are made on first use."""

    app: Celery
    options: Options
    folder: Path
    board: Board
    meter: Meter
    consumer: Any = None  # the sender of signals about messages
    worker_id: str = field(default_factory=uuid)
    pid: int = field(default_factory=os.getpid)
    started_at: float = field(default_factory=time.time)
    stopping: threading.Event = field(default_factory=threading.Event)

    @property
    def hostname(self) -> str:
        return self.options.hostname

    @property
    def lease(self) -> float:
        return float(self.app.conf.worker_lost_after)

    def persist(self, write: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Call `write` until storage lets it succeed. For a running task, only while that is ours."""

        def attempt() -> T:
            if call := current_call.get():
                self.app.publisher.outbox.confirm_owner(call[1])
            return write(*args, **kwargs)

        return outage.persist(self.stopping, attempt)

    @cached_property
    def revoked(self) -> Revoked:
        return Revoked(self.app.broker)

    @cached_property
    def events(self) -> TaskEvents:
        from potatoq.events.tasks import TaskEvents

        return TaskEvents(self.app, self.hostname)

    @cached_property
    def runs(self) -> Runs:
        from potatoq.scheduler.runs import Runs

        return Runs(self.app, self.worker_id)

    def stop_if_asked(self, error: BaseException | None) -> bool:
        """Code written for Celery stops its worker by raising one of these."""
        if not isinstance(error, WorkerShutdown | WorkerTerminate):
            return False
        controller = self.consumer.controller
        stop = controller.stop if isinstance(error, WorkerShutdown) else controller.terminate
        stop(exitcode=forks.exit_status(error))
        return True

    def flush(self) -> None:
        """Send the events, and record the periodic runs, that are still waiting."""
        if "events" in vars(self):
            self.events.flush()
        if "runs" in vars(self):
            self.runs.flush()
