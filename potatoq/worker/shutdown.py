"""The stages of stopping, and the signals that ask for them."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType

from potatoq import signals
from potatoq.worker.site import Site


class Shutdown:
    """Warm: running tasks finish. Cold: they get `worker_soft_shutdown_timeout`, and are then cut off."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._cut_off_at: float | None = None
        self._cause = "SIGTERM"
        self._announced: str | None = None
        self.has_begun = False
        self.restart = False
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_cold(self) -> bool:
        return self._cut_off_at is not None

    @property
    def is_overdue(self) -> bool:
        return self._cut_off_at is not None and time.monotonic() >= self._cut_off_at

    def warm(self) -> None:
        self.has_begun = True
        self._site.stopping.set()
        self.on_change()

    def cold(self) -> None:
        grace = 0 if self.is_cold else self._site.app.conf.worker_soft_shutdown_timeout or 0
        self._cut_off_at = time.monotonic() + grace
        self.warm()

    def listen(self) -> None:
        for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(signum, self._handle)

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        self._cause = signal.Signals(signum).name
        remapped = signum == signal.SIGTERM and os.environ.get("REMAP_SIGTERM") == "SIGQUIT"
        # From a terminal, SIGHUP means that it has closed. Otherwise it asks for a restart.
        self.restart = signum == signal.SIGHUP and not self.has_begun and not os.isatty(0)
        if signum == signal.SIGQUIT or remapped or (signum == signal.SIGINT and self.has_begun):
            self.cold()
        else:
            self.warm()

    def announce(self) -> bool:
        """Say once that each stage has begun. Not for a signal handler, which could cut into a write."""
        how = "Cold" if self.is_cold else "Warm"
        if not self.has_begun or self._announced == how:
            return False
        self._announced = how
        hint = (
            " Press Ctrl+C again to stop running tasks." if (how, self._cause) == ("Warm", "SIGINT") else ""
        )
        if not self._site.options.quiet:
            print(f"\nworker: {how} shutdown (MainProcess).{hint}", file=sys.__stdout__, flush=True)
        signals.worker_shutting_down.send(self._site.hostname, sig=self._cause, how=how, exitcode=0)
        return True
