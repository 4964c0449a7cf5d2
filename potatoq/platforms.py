"""The process and the system: pid files, detaching, users, signals and titles."""

from __future__ import annotations

import errno
import grp
import os
import platform
import pwd
import signal as _signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from potatoq.exceptions import SecurityError, SecurityWarning

EX_OK, EX_FAILURE, EX_USAGE, EX_UNAVAILABLE, EX_CANTCREAT = 0, 1, 64, 69, 73
SYSTEM = platform.system()
IS_macOS, IS_WINDOWS = SYSTEM == "Darwin", SYSTEM == "Windows"
SIGMAP = {each.value: each.name for each in _signal.Signals}

C_FORCE_ROOT: Any = os.environ.get("C_FORCE_ROOT", False)  # projects set this attribute too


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

    lock = _free_pidfile(pidfile).acquire()
    atexit.register(lock.release)
    return lock


def _free_pidfile(path: str | os.PathLike[str]) -> Pidfile:
    lock = Pidfile(path)
    if not lock.remove_if_stale():
        print(f"The pid file {lock.path} belongs to process {lock.read_pid()}, which runs.", file=sys.stderr)
        raise SystemExit(EX_CANTCREAT)
    return lock


@contextmanager
def detached(
    logfile: str | None = None,
    pidfile: str | None = None,
    uid: int | str | None = None,
    gid: int | str | None = None,
    umask: int | str | None = None,
    workdir: str | None = None,
    fake: bool = False,
    **options: Any,
) -> Iterator[None]:
    """The block runs in a daemon and the caller's process exits. What can fail is tried first, to be seen."""
    maybe_drop_privileges(uid, gid)
    if umask is not None:
        os.umask(int(umask, 8 if umask.startswith("0") else 10) if isinstance(umask, str) else umask)
    if workdir:
        os.chdir(workdir)
    if logfile:
        Path(logfile).touch()
    if pidfile:
        _free_pidfile(pidfile).acquire().release()
    if not fake:
        _leave_terminal()
    yield


def _leave_terminal() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if os.fork():
        os._exit(EX_OK)
    os.setsid()
    if os.fork():  # a process that leads no session can never gain a terminal
        os._exit(EX_OK)
    with open(os.devnull, "r+b") as nowhere:
        for descriptor in (0, 1, 2):
            os.dup2(nowhere.fileno(), descriptor)


def parse_uid(uid: int | str) -> int:
    try:
        return int(uid) if str(uid).isdigit() else pwd.getpwnam(str(uid)).pw_uid
    except KeyError:
        raise KeyError(f"User does not exist: {uid}") from None


def parse_gid(gid: int | str) -> int:
    try:
        return int(gid) if str(gid).isdigit() else grp.getgrnam(str(gid)).gr_gid
    except KeyError:
        raise KeyError(f"Group does not exist: {gid}") from None


def setuid(uid: int | str) -> None:
    os.setuid(parse_uid(uid))


def setgid(gid: int | str) -> None:
    os.setgid(parse_gid(gid))


def maybe_drop_privileges(uid: int | str | None = None, gid: int | str | None = None) -> None:
    """Become this user and group for good. The group defaults to the user's own."""
    try:
        user = None if uid in (None, "") else parse_uid(uid or 0)
        group = None if gid in (None, "") else parse_gid(gid or 0)
    except KeyError as error:
        raise SecurityError(error.args[0]) from None
    account = None
    with suppress(KeyError):  # a container's user often has no name
        account = None if user is None else pwd.getpwuid(user)
    if group is None and user is not None:
        group = user if account is None else account.pw_gid
    if group is None:
        return
    try:
        if os.geteuid() == 0:
            os.setgroups([group] if account is None else os.getgrouplist(account.pw_name, group))
        os.setgid(group)
        if user is not None:
            os.setuid(user)
    except PermissionError as error:
        raise SecurityError(f"Only root may change to user {uid} and group {group}.") from error


def check_privileges(accept_content: Iterable[str]) -> None:
    """As root, warn; and refuse if whoever can send a message could run any code."""
    if 0 not in (os.getuid(), os.geteuid()):
        return
    if not C_FORCE_ROOT and {"pickle", "application/x-python-serialize"}.intersection(accept_content):
        raise SecurityError(
            "Refusing to run as root while accepting pickle, which lets any sender run code as root. "
            "Use --uid, or set the environment variable C_FORCE_ROOT."
        )
    if not C_FORCE_ROOT:
        warnings.warn(
            "The worker runs as root. Choose another user with --uid.", SecurityWarning, stacklevel=2
        )


class Signals:
    """Handlers by name: `signals["TERM"] = handler`."""

    ignored, default = _signal.SIG_IGN, _signal.SIG_DFL

    def signum(self, name: int | str) -> int:
        if isinstance(name, int):
            return name
        if not isinstance(name, str) or not name.isupper():
            raise TypeError("signal name must be uppercase string.")
        number: int = getattr(_signal, f"SIG{name.removeprefix('SIG')}")
        return number

    def supported(self, name: int | str) -> bool:
        try:
            return bool(self.signum(name))
        except AttributeError:
            return False

    def __getitem__(self, name: int | str) -> Any:
        return _signal.getsignal(self.signum(name))

    def __setitem__(self, name: int | str, handler: Any) -> None:
        with suppress(AttributeError, ValueError):  # not on this system, or not in the main thread
            _signal.signal(self.signum(name), handler)

    def update(self, _d_: Any = None, **handlers: Any) -> None:
        for name, handler in dict(_d_ or {}, **handlers).items():
            self[name] = handler

    def arm_alarm(self, seconds: float) -> None:
        _signal.setitimer(_signal.ITIMER_REAL, seconds)

    def reset_alarm(self) -> None:
        self.arm_alarm(0)

    def reset(self, *names: int | str) -> None:
        self.update(dict.fromkeys(names, self.default))

    def ignore(self, *names: int | str) -> None:
        self.update(dict.fromkeys(names, self.ignored))


signals = Signals()


def signal_name(signum: int) -> str:
    return SIGMAP[signum].removeprefix("SIG")


def set_process_title(progname: str, info: str | None = None) -> str:
    """Takes effect where setproctitle is installed."""
    title = f"[{progname}] {info}" if info else f"[{progname}]"
    with suppress(ImportError):
        __import__("setproctitle").setproctitle(title)
    return title


def set_mp_process_title(progname: str, info: str | None = None, hostname: str | None = None) -> str:
    from multiprocessing import current_process

    return set_process_title(
        f"{progname}{f': {hostname}' if hostname else ''}:{current_process().name}", info
    )


def strargv(argv: list[str]) -> str:
    """A command's arguments, for a process title."""
    return " ".join(argv[2 if "manage" in argv[0] else 1 :])


def get_fdmax(default: int | None = None) -> int | None:
    """How many files this process may have open, or `default` if there is no limit."""
    return limit if (limit := os.sysconf("SC_OPEN_MAX")) > 0 else default


def pyimplementation() -> str:
    return platform.python_implementation()


def isatty(fh: Any) -> bool:
    return hasattr(fh, "isatty") and bool(fh.isatty())


def get_errno_name(n: int | str) -> int:
    return int(getattr(errno, n) if isinstance(n, str) else n)


@contextmanager
def ignore_errno(*errnos: int | str, types: Any = Exception) -> Iterator[None]:
    try:
        yield
    except types as error:
        if getattr(error, "errno", 0) not in map(get_errno_name, errnos):
            raise
