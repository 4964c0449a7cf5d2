"""Keeps the right number of children alive. It forks, so it has no threads and no connections."""

from __future__ import annotations

import gc
import importlib
import itertools
import logging
import multiprocessing
import signal
import socket
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from potatoq.worker import tuning
from potatoq.worker.engine import UNWIND_SECONDS
from potatoq.worker.prefork import child
from potatoq.worker.prefork.children import Child, fork
from potatoq.worker.prefork.link import answer_one
from potatoq.worker.prefork.sizing import Sizing
from potatoq.worker.shutdown import Shutdown
from potatoq.worker.site import Site

logger = logging.getLogger("celery.pool")

_TICK = 0.1
_SERVICE_GRACE = 20.0
_RESPAWN_PAUSE = 1.0  # after a process that failed before it could work


class Supervisor:
    def __init__(self, site: Site, shutdown: Shutdown) -> None:
        self._site = site
        self._shutdown = shutdown
        self._sizing = Sizing(site.options)
        self._children: dict[int, Child] = {}
        self._numbers = itertools.count(1)
        self._totals: Counter[str] = Counter()
        self._service: BaseProcess | None = None
        self._orders: Connection | None = None
        self._news: Connection | None = None
        self._spawn_at = self._service_at = 0.0
        self._kill_at = float("inf")
        self._wakeup = socket.socketpair()

    def run(self) -> None:
        for end in self._wakeup:
            end.setblocking(False)
        # Embedded in another thread, it learns of a child's end at the next tick.
        if on_main_thread := threading.current_thread() is threading.main_thread():
            signal.set_wakeup_fd(self._wakeup[1].fileno(), warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, lambda *_: None)
        gc.freeze()  # the collector would otherwise touch, and so copy, every inherited page
        try:
            while self._children or not self._shutdown.has_begun:
                self._sleep(self._look_after())
        finally:
            for each in self._children.values():
                each.signal(signal.SIGKILL)
            self._finish_service()
            gc.unfreeze()
            if on_main_thread:
                signal.set_wakeup_fd(-1)

    def replace_children(self, modules: list[str] | None, reload: bool) -> None:
        """For another thread. Returns once the present children are gone."""
        present = set(self._children.values())
        self._obey("restart", {"modules": modules, "reload": reload})
        while present.intersection(list(self._children.values())):
            time.sleep(_TICK)

    def _look_after(self) -> float:
        """Returns how long to sleep."""
        self._shutdown.heed()
        self._bury()
        if self._shutdown.has_begun:
            self._wind_down()
        else:
            self._resize()
        self._keep_service()
        now = time.monotonic()
        return min([now + _TICK, *(each.enforce_limits() for each in self._children.values())]) - now

    def _sleep(self, timeout: float) -> None:
        if self._shutdown.has_begun and not self._children:
            return
        for ready in wait([self._wakeup[0], *filter(None, [self._orders])], timeout):
            if ready is self._wakeup[0]:
                self._wakeup[0].recv(256)
            elif self._orders:
                try:
                    answer_one(self._orders, self._obey)
                except (EOFError, OSError):
                    self._orders.close()
                    self._orders = None

    @property
    def _mine(self) -> list[Any]:
        links = [each.link.connection for each in self._children.values()]
        return [*self._wakeup, *links, *filter(None, [self._orders, self._news])]

    def _bury(self) -> None:
        for index, dead in list(self._children.items()):
            if (code := dead.process.exitcode) is None:
                continue
            never_worked = not dead.slot.progress.seen_at
            dead.bury(with_worker=self._shutdown.is_cold)
            del self._children[index]
            self._totals += dead.totals
            self._tell_service(dead.holder_id)
            if (code or dead.link.farewell is None) and not self._shutdown.is_cold:
                how = f"signal {-code}" if code < 0 else f"exit code {code}"
                logger.error("Process %r (pid %d) ended with %s.", dead.process.name, dead.process.pid, how)
                self._spawn_at = time.monotonic() + _RESPAWN_PAUSE * never_worked
            dead.process.close()

    def _resize(self) -> None:
        working = [each for each in self._children.values() if not each.retiring]
        wanted = self._sizing.wanted([each.slot for each in working])
        for surplus in sorted(working, key=lambda each: not each.slot.progress.idle_since)[
            : max(len(working) - wanted, 0)
        ]:
            surplus.retire()
        free = (index for index in range(self._site.options.most_slots) if index not in self._children)
        # A child that retires keeps its place until its task ends.
        for index in list(itertools.islice(free, max(wanted - len(self._children), 0))):
            if time.monotonic() >= self._spawn_at:
                try:
                    self._children[index] = Child(self._site, index, next(self._numbers), self._mine)
                except OSError as error:
                    logger.error("Cannot start a child process: %s", error)
                    self._spawn_at = time.monotonic() + _RESPAWN_PAUSE

    def _wind_down(self) -> None:
        if self._shutdown.announce():
            self._tell_service("stopping")
        board = self._site.board
        if cuts_off := self._shutdown.is_overdue and not board.is_cut_off:
            board.is_cut_off, self._kill_at = True, time.monotonic() + UNWIND_SECONDS
        for each in self._children.values():
            each.retire()
            if time.monotonic() >= self._kill_at:
                each.signal(signal.SIGKILL)
            elif cuts_off:
                each.signal(signal.SIGTERM)

    def _keep_service(self) -> None:
        first = self._service is None
        if self._service and (code := self._service.exitcode) is None:
            return
        if time.monotonic() >= self._service_at:
            if not first:
                logger.error("The service process ended with status %s, and starts again.", code)
            self._service_at = time.monotonic() + _RESPAWN_PAUSE
            for end in filter(None, [self._orders, self._news]):
                end.close()
            (self._orders, orders), (news, self._news) = multiprocessing.Pipe(), multiprocessing.Pipe(False)
            try:
                self._service = fork(
                    self._site, "Service", child.be_service, (orders, news, first), self._mine
                )
            except OSError as error:
                logger.error("Cannot start the service process: %s", error)

    def _tell_service(self, item: str) -> None:
        if self._news:
            with suppress(OSError):  # its successor finds the journals
                self._news.send(item)

    def _finish_service(self) -> None:
        if not self._service:
            return
        self._tell_service("finish")
        if self._orders:
            self._orders.close()
        self._service.join(_SERVICE_GRACE)
        self._service.kill()

    def _obey(self, order: str, arguments: dict[str, Any]) -> Any:
        children = list(self._children.values())
        match order:
            case "requests" | "summaries":
                answers = self._ask_children(order)
                return [
                    request for each in children for request in answers.get(each, each.last_seen_running())
                ]
            case "totals":
                for each, totals in self._ask_children(order).items():
                    each.totals = totals
                return sum((each.totals for each in children), self._totals)
            case "busy":
                return sum(bool(each.slot.running.started_at) for each in children)
            case "pool_info":
                return {"processes": [each.process.pid for each in children], **self._sizing.describe()}
            case "terminate":
                for each in children:
                    each.terminate(arguments["task_ids"], arguments.get("signum") or signal.SIGTERM)
            case "shutdown":
                self._shutdown.warm()
            case "restart":
                self._import(arguments.get("modules"), arguments.get("reload", False))
                for each in children:
                    each.retire()
            case "grow" | "shrink" | "autoscale":
                getattr(self._sizing, order)(**arguments)
            case _:
                tuning.apply(self._site, order, arguments)
                self._ask_children(order, arguments)
        return None

    def _import(self, modules: list[str] | None, reload: bool) -> None:
        app = self._site.app
        for name in modules or list(app.loader.task_modules):
            if reload and name in sys.modules:
                for task in [task for task in app.tasks.values() if type(task).__module__ == name]:
                    app.tasks.unregister(task)
                importlib.reload(sys.modules[name])
            app.loader.import_task_module(name)

    def _ask_children(self, order: str, arguments: dict[str, Any] | None = None) -> dict[Child, Any]:
        asked = [each for each in self._children.values() if arguments or not each.link.is_behind]
        for each in asked:
            each.link.send(order, arguments or {})
        answers, deadline = {}, time.monotonic() + 0.4
        for each in asked:
            with suppress(TimeoutError, ValueError):
                answers[each] = each.link.answer(max(deadline - time.monotonic(), 0))
        return answers
