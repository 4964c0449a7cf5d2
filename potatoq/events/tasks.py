"""The events that a worker's processes send about their tasks."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from potatoq.events.dispatcher import MAX_UNSENT, EventDispatcher
from potatoq.states import FAILURE, REJECTED, RETRY, SUCCESS
from potatoq.utils.saferepr import saferepr
from potatoq.utils.time import utcoffset

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.app.context import Context
    from potatoq.app.trace import Outcome

logger = logging.getLogger("celery.worker")

GATHER_SECONDS = 0.02
_IDLE_SECONDS = 30.0
_EVENTS_PER_MESSAGE = 500
_REPR_LENGTH = 1024


def shared_clock(now: float) -> int:
    """Microseconds. A worker's processes share no counter, and monitors order events by this."""
    return int(now * 1_000_000)


class TaskEvents:
    """Gathers events and sends them from a thread, so that no task waits for a monitor.

    Without `background` it starts no thread, and sends each at once. Events that cannot be sent are lost.
    """

    def __init__(self, app: Celery, hostname: str, background: bool = True) -> None:
        self._app = app
        self._hostname = hostname
        self._background = background
        self._pid = os.getpid()
        self._utcoffset = utcoffset()
        self._dispatcher: EventDispatcher | None = None
        self._waiting: deque[dict[str, Any]] = deque(maxlen=MAX_UNSENT * 10)
        self._sending = threading.Lock()
        self._has_sender = threading.Lock()
        self._has_news = threading.Event()
        self._failing = False

    def received(self, request: Context) -> None:
        self._add(
            "task-received",
            request,
            name=request.shadow or request.task,
            args=request.get("argsrepr") or saferepr(request.args, _REPR_LENGTH),
            kwargs=request.get("kwargsrepr") or saferepr(request.kwargs, _REPR_LENGTH),
            root_id=request.root_id,
            parent_id=request.parent_id,
            retries=request.retries,
            eta=request.eta,
            expires=request.expires,
        )

    def started(self, request: Context) -> None:
        self._add("task-started", request)

    def finished(self, request: Context, outcome: Outcome) -> None:
        state, value = outcome.state, outcome.value
        traceback = outcome.einfo.traceback if outcome.einfo else None
        if state == SUCCESS:
            length = getattr(self._app.tasks.get(request.task), "resultrepr_maxsize", _REPR_LENGTH)
            self._add("task-succeeded", request, result=saferepr(value, length), runtime=outcome.runtime)
        elif state == FAILURE:
            self.failed(request, value, traceback)
        elif state == RETRY:
            self._add("task-retried", request, exception=saferepr(value.exc), traceback=traceback)
        elif state == REJECTED:
            if is_held := self._app.tasks[request.task].acks_late:
                self._add("task-rejected", request, requeue=bool(value.requeue))
            if not (is_held and value.requeue):
                self.failed(request, value, traceback)

    def failed(self, request: Context, error: BaseException, traceback: str | None = None) -> None:
        self._add("task-failed", request, exception=saferepr(error), traceback=traceback)

    def revoked(
        self, request: Context, terminated: bool = False, signum: int | None = None, expired: bool = False
    ) -> None:
        self._add(
            "task-revoked", request, terminated=terminated, signum=signum and int(signum), expired=expired
        )

    def _add(self, kind: str, request: Context, /, **event: Any) -> None:
        if not getattr(self._app.tasks.get(request.task), "send_events", True):
            return
        now = time.time()
        event.update(type=kind, uuid=request.id, timestamp=now, clock=shared_clock(now))
        event.update(hostname=self._hostname, pid=self._pid, utcoffset=self._utcoffset)
        self._waiting.append(event)
        if not self._background:
            self.flush()
        elif not self._has_news.is_set():
            self._has_news.set()
            if self._has_sender.acquire(blocking=False):
                threading.Thread(target=self._send_while_busy, name="potatoq-events", daemon=True).start()

    def _send_while_busy(self) -> None:
        while True:
            while self._has_news.wait(_IDLE_SECONDS):
                time.sleep(GATHER_SECONDS)
                self._has_news.clear()
                self.flush()
            self._has_sender.release()
            if not (self._has_news.is_set() and self._has_sender.acquire(blocking=False)):
                return

    def flush(self) -> None:
        with self._sending:
            while count := min(len(self._waiting), _EVENTS_PER_MESSAGE):
                self._send([self._waiting.popleft() for _ in range(count)])

    def _send(self, events: list[dict[str, Any]]) -> None:
        try:
            self._dispatcher = self._dispatcher or self._app.events.Dispatcher(
                hostname=self._hostname, buffer_while_offline=False
            )
            self._dispatcher.deliver(events, "task.multi")
        except Exception as error:
            if not self._failing:
                logger.warning("Task events are being dropped: %r", error)
            self._failing = True
            self._waiting.clear()  # or a worker that is stopping would wait out a timeout for each message
        else:
            self._failing = False
            self._utcoffset = utcoffset()
