"""What the supervisor's forks do: run tasks, or be the service."""

from __future__ import annotations

import ctypes
import functools
import logging
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any

from potatoq import exceptions, platforms, signals
from potatoq.utils.nodenames import node_format
from potatoq.worker import forks, tuning
from potatoq.worker.board import Slot
from potatoq.worker.engine import Engine
from potatoq.worker.interrupts import Terminate, is_in_task
from potatoq.worker.keeper import announce_soft_limit
from potatoq.worker.node import Node, obey_in_process
from potatoq.worker.ownership import Disowned
from potatoq.worker.pools.serial import SerialPool
from potatoq.worker.prefork.link import QUESTIONS, Link, answer_one, say_farewell
from potatoq.worker.service import Service
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
HANDLED_SIGNALS = (*STOP_SIGNALS, signal.SIGUSR1, signal.SIGCHLD)
_PR_SET_PDEATHSIG = 1


def _leave_supervisor(site: Site) -> None:
    """Signals are blocked until the caller has put in its own handlers."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A terminal sends these to the whole group, and the supervisor decides. SIG_IGN would outlast an exec.
    for signum in (*STOP_SIGNALS, signal.SIGUSR1):
        forks.handle(signum, lambda *_: None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != site.pid:
        os._exit(1)
    platforms.set_mp_process_title("potatoq", hostname=site.hostname)
    site.app.set_current()
    site.app.set_default()


def _take_index(site: Site, index: int) -> None:
    """A log file with %i or %I in its name is one for each child."""
    pattern = site.options.logfile if isinstance(site.options.logfile, str) else ""
    shared = os.path.abspath(node_format(pattern, site.hostname))
    multiprocessing.current_process().index = index  # type: ignore[attr-defined]
    own = os.path.abspath(node_format(pattern, site.hostname))
    for handler in (*logging.getLogger().handlers, *logging.getLogger("celery.task").handlers):
        if isinstance(handler, logging.FileHandler) and handler.baseFilename == shared != own:
            handler.baseFilename = own
            if inherited := handler.setStream(handler._open()):
                inherited.close()


def run_tasks(site: Site, slot: Slot, index: int, holder_id: str, connection: Connection) -> None:
    _take_index(site, index)
    _leave_supervisor(site)
    engine = Engine(site, slot, holder_id, slots=1, supervised=True)
    for signum in STOP_SIGNALS:
        forks.handle(signum, functools.partial(_on_stop_signal, engine))
    forks.handle(signal.SIGUSR1, functools.partial(_on_soft_limit, engine))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    threading.Thread(
        target=_take_orders, args=(engine, connection), name="potatoq-orders", daemon=True
    ).start()
    site.app.loader.init_worker_process()
    signals.worker_process_init.send(None)
    try:
        while not (site.board.is_open or engine.feed.halted):
            engine.bell.wait(0.01)
        engine.run(SerialPool(engine))
        say_farewell(connection, engine.totals())
    finally:
        signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)


def _on_stop_signal(engine: Engine, signum: int, frame: FrameType | None) -> None:
    """A SIGTERM for the whole process group, as systemd sends, lets the task finish."""
    if engine.site.board.is_cut_off:
        engine.abandon()
        if is_in_task(frame):
            raise Disowned
    elif engine.slot.doomed:
        engine.slot.doomed = False
        if is_in_task(frame):
            for job in engine.feed.running.values():
                job.signum = signum
            raise Terminate
    elif signum == signal.SIGTERM:
        engine.stop()


def _on_soft_limit(engine: Engine, signum: int, frame: FrameType | None) -> None:
    if is_in_task(frame):
        for job in engine.feed.running.values():
            if job.soft_limit:
                announce_soft_limit(engine, job)
        raise exceptions.SoftTimeLimitExceeded


def _take_orders(engine: Engine, connection: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            answer_one(connection, functools.partial(obey_in_process, engine))
    os._exit(1)


def be_service(site: Site, to_supervisor: Connection, news: Connection, first: bool) -> None:
    _leave_supervisor(site)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    service = Service(site, Node(site, functools.partial(_ask_supervisor, site, Link(to_supervisor))))
    try:
        service.start(first)
    except BaseException as error:
        if isinstance(error, exceptions.ImproperlyConfigured):
            logger.critical("Error: %s", error)
        elif not isinstance(error, SystemExit):
            logger.critical("Unrecoverable error: %r", error, exc_info=True)
        site.consumer.controller.stop(exitcode=forks.exit_status(error))
    with suppress(EOFError):
        while (item := news.recv()) != "finish":
            if item == "stopping":
                site.stopping.set()
            else:
                service.child_died(item)
        service.finish()


def _ask_supervisor(site: Site, link: Link, order: str, arguments: dict[str, Any]) -> Any:
    try:
        answer = link.ask(order, arguments, timeout=3)
    except TimeoutError:
        if order in QUESTIONS:
            return {}
        raise ValueError("The worker's main process does not answer.") from None
    if order in tuning.ORDERS:
        tuning.apply(site, order, arguments)
    elif order == "restart":  # recovery has to know the new tasks
        for module in arguments.get("modules") or ():
            site.app.loader.import_task_module(module)
    return answer
