"""Counting in a worker. Each process counts by itself, and now and then posts to the one that reports."""

from __future__ import annotations

import contextlib
import os
import posix  # eventlet makes os.read and os.write wait, even on a descriptor that should not
import threading
import time
from collections import defaultdict, deque
from typing import Any

import msgspec

from potatoq.monitor.activity import HISTORY_POINTS, STEP, Activity, Point, TaskCounts
from potatoq.states import FAILURE

POST_INTERVAL = 0.5
RATE_WINDOW = 10.0
_LONGEST_NAME = 200  # so that a line is one write, which a pipe never splits

_Post = tuple[str, TaskCounts | float]  # a task and its counts, or a queue and its wait
_decode = msgspec.json.Decoder(_Post).decode


class Meter:
    """Make it before the worker forks."""

    def __init__(self) -> None:
        self._outlet, self._inlet = os.pipe()
        os.set_blocking(self._outlet, False)
        os.set_blocking(self._inlet, False)
        self._lock = threading.Lock()
        self._runtimes: defaultdict[tuple[str, str], list[float]] = defaultdict(list)  # by task and state
        self._counts: dict[str, TaskCounts] = {}
        self._waits: dict[str, float] = {}
        self._next_post = 0.0
        self._activity = Activity()
        self._finished = 0
        self._readings: deque[tuple[float, int]] = deque()

    def count(self, task: str, state: str, runtime: float) -> None:
        """Called for every task, so it takes no lock and leaves the sums to `post`."""
        self._runtimes[task, state].append(runtime)

    def waited(self, queue: str, seconds: float) -> None:
        with self._lock:
            self._waits[queue] = max(self._waits.get(queue, 0.0), round(seconds, 3))

    def post(self, force: bool = False) -> None:
        """Cheap enough to call after each batch. What a full pipe refuses is kept for the next call."""
        if not (force or time.monotonic() >= self._next_post):
            return
        self._next_post = time.monotonic() + POST_INTERVAL
        with self._lock, contextlib.suppress(BlockingIOError):
            self._sum_up()
            for pending in self._counts, self._waits:
                for name in list(pending):
                    shown = name[:_LONGEST_NAME].encode(errors="replace").decode()
                    posix.write(self._inlet, msgspec.json.encode((shown, pending[name])) + b"\n")
                    del pending[name]

    def report(self) -> dict[str, Any]:
        """An Activity, in JSON's own types."""
        self.post(force=True)
        with self._lock:
            now, activity = time.time(), self._activity
            point = self._current_point(now)
            for name, posted in map(_decode, self._read().splitlines()):
                if isinstance(posted, TaskCounts):
                    activity.tasks.setdefault(name, TaskCounts()).add(posted)
                    self._finished += (finished := sum(posted.buckets))
                    point.finished += finished
                    point.failed += posted.states.get(FAILURE, 0)
                else:
                    activity.waits[name] = posted
                    point.wait = max(point.wait, posted)
            activity.rate = self._rate()
            report: dict[str, Any] = msgspec.to_builtins(activity)
            return report

    def close(self) -> None:
        os.close(self._inlet)
        os.close(self._outlet)

    def _sum_up(self) -> None:
        for (task, state), runtimes in self._runtimes.copy().items():
            if taken := runtimes.copy():
                del runtimes[: len(taken)]  # another thread may have added more
                self._counts.setdefault(task, TaskCounts()).add(TaskCounts.of(state, taken))

    def _read(self) -> bytes:
        try:
            return posix.read(self._outlet, 1 << 20)  # more than a pipe holds, so no line is cut
        except BlockingIOError:
            return b""

    def _current_point(self, now: float) -> Point:
        at = int(now // STEP * STEP)
        history = self._activity.history
        if not history or history[-1].at < at:
            history[:] = [each for each in history if each.finished and each.at > at - STEP * HISTORY_POINTS]
            history.append(Point(at))
        return history[-1]

    def _rate(self) -> float:
        now, readings = time.monotonic(), self._readings
        readings.append((now, self._finished))
        while len(readings) > 2 and now - readings[1][0] >= RATE_WINDOW:
            readings.popleft()
        then, finished = readings[0]
        return round((self._finished - finished) / (now - then), 2) if now > then else 0.0
