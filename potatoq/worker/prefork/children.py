"""The supervisor's handle on each process that runs tasks."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from potatoq import signals
from potatoq.utils import uuid
from potatoq.worker import forks, journal
from potatoq.worker.board import ID_BYTES, Running
from potatoq.worker.prefork import child
from potatoq.worker.prefork.link import Link
from potatoq.worker.site import Site

_context = multiprocessing.get_context("fork")
_TGKILL = {"x86_64": 234, "aarch64": 131}  # system call numbers: musl has no function for it


def fork(
    site: Site, name: str, target: Callable[..., None], args: tuple[Any, ...], mine: list[Any]
) -> BaseProcess:
    """`mine` are the supervisor's ends of pipes. A child that kept them would never see its own end close."""

    def run() -> None:
        for each in mine:
            each.close()
        try:
            target(site, *args)
            site.app.disconnect()  # no exit handler runs, and a connection may have things to clear away
        except BaseException as error:
            if not isinstance(error, SystemExit):
                traceback.print_exc()
            forks.exit_now(forks.exit_status(error))
        forks.exit_now(0)

    signals.worker_before_create_process.send(site.consumer.controller)
    site.app.disconnect()
    process = _context.Process(target=run, name=name)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, child.HANDLED_SIGNALS)
    try:
        process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    for each in args:
        if isinstance(each, Connection):
            each.close()
    return process


class Child:
    def __init__(self, site: Site, index: int, number: int, mine: list[Any]) -> None:
        self._site = site
        self.slot = site.board.slot(index)
        self.slot.clear()
        self.holder_id = uuid()
        self.born_at = time.monotonic()
        self.retiring = False
        self.totals: Counter[str] = Counter()
        self._warned_of = 0.0
        self._exceeded: float | None = None
        ours, theirs = _context.Pipe()
        self.link = Link(ours)
        arguments = (self.slot, index, self.holder_id, theirs)
        self.process = fork(site, f"ForkPoolWorker-{number}", child.run_tasks, arguments, [*mine, ours])

    def signal(self, signum: int) -> None:
        """To its main thread. Linux gives a paused process's signal to any thread, and the task sleeps on."""
        pid = self.process.pid or 0
        if sys.platform == "linux" and (tgkill := _TGKILL.get(os.uname().machine)):
            ctypes.CDLL(None).syscall(tgkill, pid, pid, int(signum))
        else:
            with suppress(ProcessLookupError):
                os.kill(pid, signum)

    def retire(self) -> None:
        """It ends once its task does."""
        if not self.retiring:
            self.retiring = True
            self.link.send("shutdown", {})

    def enforce_limits(self) -> float:
        """Returns the time at which to look again."""
        running, now = self.slot.running, time.monotonic()
        soft, hard = (running.started_at + (limit or float("inf")) for limit in running[1:3])
        if hard <= now and self._exceeded is None:
            with self._paused_in(running) as unchanged:
                if unchanged:
                    self._exceeded = running.hard_limit
                    self._note(journal.Death(time_limit=self._exceeded))
                    self.signal(signal.SIGKILL)
        elif soft <= now and self._warned_of != running.started_at:
            self._warned_of = running.started_at
            with self._paused_in(running) as unchanged:
                if unchanged:
                    self.signal(signal.SIGUSR1)
        return min((when for when in (soft, hard) if when > now), default=float("inf"))

    def terminate(self, task_ids: list[str], signum: int) -> None:
        running = self.slot.running
        if running.started_at and running.task_id in [
            each.encode(errors="replace")[:ID_BYTES] for each in task_ids
        ]:
            with self._paused_in(running) as unchanged:
                if unchanged:
                    self.slot.doomed = signum in child.STOP_SIGNALS
                    self.signal(signum)

    def last_seen_running(self) -> list[dict[str, Any]]:
        """For a child that cannot answer, because its task never lets go of the interpreter."""
        running = self.slot.running
        unknown: dict[str, Any] = dict.fromkeys(("name", "type", "argsrepr", "kwargsrepr"), "?") | {
            "args": [],
            "kwargs": {},
        }
        request = unknown | {
            "id": running.task_id.decode(errors="replace"),
            "state": "active",
            "stamps": None,
        }
        request.update(
            time_start=time.time() - (time.monotonic() - running.started_at), worker_pid=self.process.pid
        )
        return [request] if running.started_at else []

    @contextmanager
    def _paused_in(self, running: Running) -> Iterator[bool]:
        """Whether it is still in that task. It cannot move on meanwhile, so no other task gets the signal."""
        self.signal(signal.SIGSTOP)
        try:
            time.sleep(0.002)
            yield self.slot.running == running
        finally:
            self.signal(signal.SIGCONT)

    def bury(self, with_worker: bool) -> None:
        """`with_worker`: it was killed in a cold shutdown, and so through no fault of its task."""
        for _ in range(2):  # an answer that was still awaited may come first
            with suppress(TimeoutError, ValueError):
                self.link.answer(0)
        # One that left in good order did not die of a task either, though storage may have been away.
        if not with_worker and self.link.farewell is None:
            self._note(journal.Death(self.process.exitcode, self._exceeded))
        self.totals = self.link.farewell or self.totals
        self.link.connection.close()
        self.slot.clear()

    def _note(self, death: journal.Death) -> None:
        journal.note_death(self._site.folder, self.holder_id, death)
