"""A file that names the process which holds it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path


class LockFailed(Exception):
    """The pid file cannot be created."""


class Pidfile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)

    def acquire(self) -> Pidfile:
        try:
            self.write_pid()
        except OSError as error:
            raise LockFailed(f"Cannot create the pid file {self.path}: {error.strerror}.") from error
        return self

    def release(self, *exc_info: object) -> None:
        """Only in the process that it names, since children inherit this object."""
        with suppress(ValueError):
            if self.read_pid() == os.getpid():
                self.remove()

    __enter__, __exit__ = acquire, release

    def is_locked(self) -> bool:
        return os.path.exists(self.path)

    def read_pid(self) -> int | None:
        try:
            return int(Path(self.path).read_text())
        except FileNotFoundError:
            return None

    def write_pid(self) -> None:
        with open(self.path, "x", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(f"{os.getpid()}\n")

    def remove(self) -> None:
        with suppress(FileNotFoundError, PermissionError):
            os.unlink(self.path)

    def remove_if_stale(self) -> bool:
        """Whether the path is now free."""
        try:
            pid = self.read_pid()
            # A container's restarted process has the pid of the one before it.
            if pid is not None and pid > 0 and pid != os.getpid():
                os.kill(pid, 0)
                return False
        except PermissionError:
            return False
        except (ValueError, OverflowError, ProcessLookupError):
            pass
        self.remove()
        return True


def create_pidlock(pidfile: str | os.PathLike[str]) -> Pidfile:
    """Exits if a live process holds the file. It is released when this one ends."""
    import atexit

    lock = free_pidfile(pidfile).acquire()
    atexit.register(lock.release)
    return lock


def free_pidfile(path: str | os.PathLike[str]) -> Pidfile:
    lock = Pidfile(path)
    if not lock.remove_if_stale():
        print(f"The pid file {lock.path} belongs to process {lock.read_pid()}, which runs.", file=sys.stderr)
        raise SystemExit(os.EX_CANTCREAT)
    return lock
