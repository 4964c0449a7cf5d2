"""What each process that runs tasks is doing, in memory shared with the supervisor and the service."""

from __future__ import annotations

import functools
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

_TASK = struct.Struct("ddd104p")
_PROGRESS = struct.Struct("QQdd")
_SLOT_SIZE = 192
_DOOMED = struct.Struct("d")
_DOOMED_AT = _TASK.size + _PROGRESS.size
ID_BYTES = 103


class Running(NamedTuple):
    started_at: float  # on the monotonic clock; 0 between batches
    soft_limit: float
    hard_limit: float
    task_id: bytes


class Progress(NamedTuple):
    processed: int
    busy: int
    seen_at: float  # when it last heard from the broker; 0 for an empty slot
    idle_since: float  # 0 while it finds work


class Slot:
    def __init__(self, memory: mmap.mmap, index: int) -> None:
        self._memory, self._at = memory, index * _SLOT_SIZE
        self.set_running = functools.partial(_TASK.pack_into, memory, self._at)
        self.set_progress = functools.partial(_PROGRESS.pack_into, memory, self._at + _TASK.size)

    @property
    def running(self) -> Running:
        return Running(*_TASK.unpack_from(self._memory, self._at))

    @property
    def progress(self) -> Progress:
        return Progress(*_PROGRESS.unpack_from(self._memory, self._at + _TASK.size))

    @property
    def doomed(self) -> bool:
        """Set before a signal that is meant for the running task, and not for the whole worker."""
        (started_at,) = _DOOMED.unpack_from(self._memory, self._at + _DOOMED_AT)
        return bool(0 < started_at == self.running.started_at)

    @doomed.setter
    def doomed(self, doomed: bool) -> None:
        _DOOMED.pack_into(self._memory, self._at + _DOOMED_AT, self.running.started_at if doomed else 0)

    def clear(self) -> None:
        """For the next process. The count of tasks goes on."""
        self.set_running(0, 0, 0, b"")
        self.set_progress(self.progress.processed, 0, 0, 0)
        self.doomed = False


class Board:
    def __init__(self, size: int) -> None:
        self._memory = mmap.mmap(-1, (size + 1) * _SLOT_SIZE)
        self._used = memoryview(self._memory)[size * _SLOT_SIZE :].cast("Q")
        # When the present run of heartbeats began, and its last one, on the wall clock.
        self._pulse = memoryview(self._memory)[size * _SLOT_SIZE + 8 :].cast("d")

    @property
    def is_open(self) -> bool:
        """Whether tasks may start."""
        return bool(self._memory[-1])

    @is_open.setter
    def is_open(self, is_open: bool) -> None:
        self._memory[-1] = is_open

    @property
    def is_cut_off(self) -> bool:
        """Whether a cold shutdown has come for the running tasks."""
        return bool(self._memory[-2])

    @is_cut_off.setter
    def is_cut_off(self, is_cut_off: bool) -> None:
        self._memory[-2] = is_cut_off

    def note_heartbeat(self, asked_at: float, answered_at: float, lease: float) -> None:
        if answered_at >= self._pulse[1] + lease:  # the lease may have run out in between
            self._pulse[0] = answered_at
        self._pulse[1] = asked_at

    def renewed_at(self, since: float) -> float:
        """The last heartbeat of a run that has kept the lease from `since` on, or else `since`."""
        last = self._pulse[1]
        return max(last, since) if self._pulse[0] <= since else since

    def slot(self, index: int) -> Slot:
        self._used[0] = max(self._used[0], index + 1)
        return Slot(self._memory, index)

    def __iter__(self) -> Iterator[Slot]:
        return (Slot(self._memory, index) for index in range(self._used[0]))
