"""Waking every process on this host that waits for a change, at almost no cost when none does.

The bell is a named pipe that carries no data. On Linux, each reader sees a hang-up once a writer has come and
gone since that reader opened it. Elsewhere, and where a pipe cannot be made, listeners just look often.
"""

from __future__ import annotations

import contextlib
import os
import stat
import sys

from potatoq.drivers.sql import wait_for

POLL_WITH_BELL = 0.25  # for a process that died between its commit and its ring
POLL_WITHOUT_BELL = 0.008


def ring(path: str) -> None:
    try:  # noqa: SIM105 (`suppress` would cost as much as the call)
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        pass  # nobody listens


class Doorbell:
    def __init__(self, path: str, permissions_of: str) -> None:
        self._path = path
        self._permissions_of = permissions_of
        self._pipe = self._open()

    def _open(self) -> int | None:
        if sys.platform != "linux":
            return None
        try:
            if not os.path.exists(self._path):
                self._create()
            return os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None

    def _create(self) -> None:
        model = os.stat(self._permissions_of)
        with contextlib.suppress(FileExistsError, PermissionError):
            os.mkfifo(self._path, 0o600)
            os.chmod(self._path, stat.S_IMODE(model.st_mode))
            os.chown(self._path, model.st_uid, model.st_gid)

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        longest = POLL_WITHOUT_BELL if self._pipe is None else POLL_WITH_BELL
        ready = wait_for((self._pipe, wake_fd), min(timeout, longest))
        if self._pipe is None or self._pipe in ready:
            self.close()
            self._pipe = self._open()

    def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)
