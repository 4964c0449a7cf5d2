"""Looking into a process's memory and threads."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import IO, Any, TypeVar

from potatoq.local import try_import

T = TypeVar("T")

UNITS = ((2**40, "TB"), (2**30, "GB"), (2**20, "MB"), (2**10, "KB"), (0, "b"))
_mem_sample: list[str | None] = []


@contextmanager
def blockdetection(timeout: float) -> Iterator[None]:
    """Raise RuntimeError inside the block if it runs longer than `timeout` seconds. Main thread only."""

    def interrupt(signum: int, frame: FrameType | None) -> None:
        raise RuntimeError(f"Blocking detection timed-out at: {traceback.extract_stack(frame, 1)[0]}")

    if not timeout:
        yield
        return
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def ps() -> Any:
    """This process as psutil sees it, or None without psutil."""
    psutil = try_import("psutil")
    return psutil.Process(os.getpid()) if psutil else None


def mem_rss() -> str | None:
    """Resident memory, such as "41MB". Needs psutil."""
    process = ps()
    return humanbytes(process.memory_info().rss) if process else None


def sample_mem() -> str | None:
    """Note the resident memory, for `memdump`."""
    _mem_sample.append(rss := mem_rss())
    return rss


def memdump(samples: int = 10, file: IO[str] | None = None) -> None:
    """Print some of the noted sizes, then the size after a garbage collection."""
    noted, _mem_sample[:] = _mem_sample[:], []
    if ps() is None:
        print("- rss: (psutil not installed).", file=file)
        return
    if noted:
        print("- rss (sample):", *(f"-    > {rss}," for rss in sample(noted, samples)), sep="\n", file=file)
    gc.collect()
    print(f"- rss (end): {mem_rss()}.", file=file)


def sample(x: Sequence[T], n: int, k: int = 0) -> Iterator[T]:
    """Up to `n` evenly spaced items, starting at index `k`."""
    return iter(x[k :: max(len(x) // n, 1)][:n])


def hfloat(f: float, p: int = 5) -> int | str:
    return int(f) if f == int(f) else f"{f:.{p}}"


def humanbytes(s: float) -> str:
    size, unit = next((size, unit) for size, unit in UNITS if s >= size)
    return f"{hfloat(s / (size or 1))}{unit}"


def cry(out: io.StringIO | None = None, sepchr: str = "=", seplen: int = 49) -> str:
    """Every thread's stack. Unlike Celery it leaves out local variables, which may hold passwords."""
    out = out or io.StringIO()
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    for ident, frame in sys._current_frames().items():
        print(
            names.get(ident, ident),
            sepchr * seplen,
            "".join(traceback.format_stack(frame)),
            sep="\n",
            file=out,
        )
    return out.getvalue()
