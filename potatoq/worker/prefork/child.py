"""What the supervisor's forks do: run tasks, or be the service."""

from __future__ import annotations

import ctypes
import functools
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
from potatoq.worker.board import Slot
from potatoq.worker.engine import Engine
from potatoq.worker.interrupts import Terminate, is_in_task
from potatoq.worker.keeper import announce_soft_limit
from potatoq.worker.node import Node, obey_in_process
from potatoq.worker.pools.serial import SerialPool
from potatoq.worker.prefork.link import Link, answer_one
from potatoq.worker.service import Service
from potatoq.worker.site import Site

HANDLED_SIGNALS = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGCHLD,
)
CANNOT_START = 78  # sysexits.h's EX_CONFIG
_PR_SET_PDEATHSIG = 1


def _leave_supervisor(site: Site) -> None:
    """Signals are blocked until the caller has put in its own handlers."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A terminal sends these to the whole group, and the supervisor decides. SIG_IGN would outlast an exec.
    for signum in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(signum, lambda *_: None)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != site.pid:
        os._exit(1)
    platforms.set_mp_process_title("potatoq", hostname=site.hostname)
    site.app.set_current()
    site.app.set_default()


def run_tasks(site: Site, slot: Slot, index: int, holder_id: str, connection: Connection) -> None:
    multiprocessing.current_process().index = index  # type: ignore[attr-defined]
    _leave_supervisor(site)
    engine = Engine(site, slot, holder_id, slots=1, supervised=True)
    signal.signal(signal.SIGTERM, functools.partial(_on_term, engine))
    signal.signal(signal.SIGUSR1, functools.partial(_on_soft_limit, engine))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    threading.Thread(
        target=_take_orders, args=(engine, connection), name="potatoq-orders", daemon=True
    ).start()
    site.app.loader.init_worker_process()
    signals.worker_process_init.send(None)
    try:
        engine.run(SerialPool(engine))
        with suppress(OSError):
            connection.send((None, engine.totals(), None))
    finally:
        signals.worker_process_shutdown.send(None, pid=os.getpid(), exitcode=0)
    _exit(0)


def _on_term(engine: Engine, signum: int, frame: FrameType | None) -> None:
    """A SIGTERM for the whole process group, as systemd sends, lets the task finish."""
    if engine.slot.doomed:
        engine.slot.doomed = False
        if is_in_task(frame):
            for job in engine.feed.running.values():
                job.signum = signum
            raise Terminate
    else:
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
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    service = Service(site, Node(site, functools.partial(_ask_supervisor, site, Link(to_supervisor))))
    try:
        service.start(first)
    except exceptions.ImproperlyConfigured as error:
        print(f"Error: {error}", file=sys.__stderr__)
        _exit(CANNOT_START)
    with suppress(EOFError):
        while (item := news.recv()) != "finish":
            if item == "stopping":
                site.stopping.set()
            else:
                service.child_died(item)
        service.finish()
    _exit(0)


def _ask_supervisor(site: Site, link: Link, order: str, arguments: dict[str, Any]) -> Any:
    try:
        answer = link.ask(order, arguments, timeout=3)
    except TimeoutError:
        if order in ("requests", "totals", "pool_info"):
            return {}
        raise ValueError("The worker's main process does not answer.") from None
    if order in site.SETTING_ORDERS:
        site.apply(order, arguments)
    return answer


def _exit(code: int) -> None:
    """Without waiting for threads that the project's code has left running."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    os._exit(code)
