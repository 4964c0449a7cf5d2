"""Keeping the write-ahead log short.

SQLite's own checkpoints let writers go on, so under steady load the log would never restart. Here most of it
is copied to the file while they go on, and then they wait for the rest.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time

LOG_LIMIT = 16 * 1024 * 1024
_CALLS_BETWEEN_CHECKS = 32
# A process with fewer behind it may be a server that is about to fork in C, and so must have no thread.
_CALLS_BEFORE_THREADS = 1000


class Log:
    """For the holder of its database's lock."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._calls = 0
        self._not_before = 0.0
        self._copier: threading.Thread | None = None

    def tend(self, connection: sqlite3.Connection) -> None:
        """Before each call."""
        calls, self._calls = self._calls, self._calls + 1
        if self._copier:
            if not self._copier.is_alive() or self._size() > 1.5 * LOG_LIMIT:
                self.finish_copying()
                self._restart(connection)
        elif not calls % _CALLS_BETWEEN_CHECKS and self._is_due() and not self._copy_in_background():
            _copy(connection)
            self._restart(connection)

    def finish_copying(self) -> None:
        copier, self._copier = self._copier, None
        if copier:
            copier.join()

    def _is_due(self) -> bool:
        return self._size() > LOG_LIMIT and time.monotonic() >= self._not_before

    def _size(self) -> int:
        return os.stat(f"{self._path}-wal").st_size

    def _copy_in_background(self) -> bool:
        """So that no send waits for megabytes to reach the disk."""

        def copy() -> None:
            # What fails here fails again in `_restart`, for the caller to hear of.
            with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(self._path)) as own:
                _copy(own)
                _copy(own)  # what was written meanwhile

        if self._calls > _CALLS_BEFORE_THREADS:
            with contextlib.suppress(RuntimeError):  # the interpreter is ending, or has too many threads
                (copier := threading.Thread(target=copy, name="potatoq-checkpoint")).start()
                self._copier = copier
        return self._copier is not None

    def _restart(self, connection: sqlite3.Connection) -> None:
        if self._size() <= LOG_LIMIT:  # a writer found it all copied
            return
        connection.execute("PRAGMA busy_timeout = 100")
        try:
            [(blocked, frames, _)] = connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
        finally:
            connection.execute("PRAGMA busy_timeout = 0")
        if blocked and frames >= 0:  # by a long read, and not by another checkpoint
            self._not_before = time.monotonic() + 0.5


def _copy(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
