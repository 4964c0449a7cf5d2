"""How far a process has got with what it holds, in a memory-mapped file that outlives it.

The file has the last seq started, and a log of the seqs finished and not yet settled, with their results.
Its owner locks it, so a file that can be locked belongs to the dead.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import mmap
import os
import struct
import subprocess
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from potatoq.worker.folder import make_folder

_SIZE = 512 * 1024
# Words of 8 bytes, each set in one write. `struct` clears a field first, and a kill could leave it so.
_STARTED, _SPAN = 1, 2  # the span has the log's beginning in its high half, and its end in the low
_DEATH_AT, _LOG_AT = 24, 256
_ENTRY = struct.Struct("QI")  # seq, length of the result
_SUFFIX = ".journal1"

_open: set[Journal] = set()


def _let_go() -> None:
    """A process that a task forks would share the lock, and keep it after the owner's death."""
    for journal in list(_open):
        journal.close(keep=True)


os.register_at_fork(after_in_child=_let_go)


class Death(msgspec.Struct):
    """What a supervisor saw of a child's end. A whole worker that dies leaves none."""

    exit_code: int | None = None  # negative for a signal
    time_limit: float | None = None


class Record(msgspec.Struct):
    started: int
    finished: dict[int, bytes] = {}  # a result that is still to be stored, or b""
    death: Death | None = None


@functools.cache
def _stamp() -> bytes:
    """Tells this boot from others. A crash of the host loses writes, so older files prove nothing."""
    linux = Path("/proc/sys/kernel/random/boot_id")
    boot = (
        linux.read_bytes() if linux.exists() else subprocess.check_output(["sysctl", "-n", "kern.boottime"])
    )
    return b"%08x" % zlib.crc32(boot)


def path_of(folder: Path, holder_id: str) -> Path:
    return folder / f"{holder_id}{_SUFFIX}"


class Journal:
    """The caller keeps calls from overlapping."""

    def __init__(self, folder: Path, holder_id: str) -> None:
        self._path = path_of(folder, holder_id)
        make_folder(folder)
        unready = self._path.with_suffix(".new")
        self._fd = os.open(unready, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        # Written out in full: on a full disk, a hole in the file would end the process with SIGBUS.
        with open(self._fd, "wb", closefd=False) as file:
            file.write(_stamp().ljust(_SIZE, b"\0"))
        self._map = mmap.mmap(self._fd, _SIZE)
        self._words = memoryview(self._map).cast("Q")
        self._begin = self.end = _LOG_AT
        unready.rename(self._path)
        _open.add(self)
        self.start = functools.partial(self._words.__setitem__, _STARTED)

    def has_room_for(self, result: bytes) -> bool:
        return self.end + len(result) < _SIZE // 4

    def finish(self, seq: int, result: bytes) -> None:
        end = self.end + _ENTRY.size
        _ENTRY.pack_into(self._map, self.end, seq, len(result))
        if result:
            self._map[end : end + len(result)] = result
            end += len(result)
        self.end = end
        self._words[_SPAN] = self._begin << 32 | end

    def forget_before(self, position: int) -> None:
        """Drop what was logged when `end` had this value."""
        self._begin = position
        self._words[_SPAN] = position << 32 | self.end
        if (length := self.end - position) <= position - _LOG_AT:
            self._map.move(_LOG_AT, position, length)
            self._begin, self.end = _LOG_AT, _LOG_AT + length
            self._words[_SPAN] = self._begin << 32 | self.end

    def close(self, keep: bool) -> None:
        if not keep:
            self._path.unlink(missing_ok=True)
        self._words.release()
        self._map.close()
        os.close(self._fd)
        _open.discard(self)


def note_death(folder: Path, holder_id: str, death: Death) -> None:
    with contextlib.suppress(OSError), path_of(folder, holder_id).open("r+b") as file:
        file.seek(_DEATH_AT)
        file.write(msgspec.json.encode(death).ljust(_LOG_AT - _DEATH_AT, b"\0"))


def orphans(folder: Path) -> Iterator[str]:
    """The holders whose process has ended."""
    for path in folder.glob(f"*{_SUFFIX}"):
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, BlockingIOError):
            continue
        yield path.stem


def read(folder: Path, holder_id: str) -> Record | None:
    path = path_of(folder, holder_id)
    if path.parent != folder:
        return None
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    if len(data) != _SIZE or not data.startswith(_stamp()):
        return None
    words = memoryview(data).cast("Q")
    record = Record(words[_STARTED])
    position, end = divmod(words[_SPAN], 1 << 32)
    while position < end:
        seq, length = _ENTRY.unpack_from(data, position)
        position += _ENTRY.size + length
        record.finished[seq] = data[position - length : position]
    if death := data[_DEATH_AT:_LOG_AT].rstrip(b"\0"):
        record.death = msgspec.json.decode(death, type=Death)
    return record
