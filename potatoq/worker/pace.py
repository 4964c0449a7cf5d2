"""How many messages to take at once."""

from __future__ import annotations

BATCH_SECONDS = 0.008
MAX_BATCH = 512


class Pace:
    """A batch is a few milliseconds of work, judged from recent run times, so slow tasks go one at a time."""

    def __init__(self) -> None:
        self._runtime = BATCH_SECONDS
        self._last_taken = 0

    def limit(self, free_slots: int, batches: bool) -> int:
        ahead = min(int(BATCH_SECONDS / self._runtime) - 1, 4 * self._last_taken) if batches else 0
        return min(free_slots + max(ahead, 0), MAX_BATCH)

    def took(self, count: int) -> None:
        self._last_taken = count

    def ran(self, count: int, seconds: float) -> None:
        # Quick to slow down and slower to speed up, since a batch that is too large keeps tasks waiting.
        runtime = min(max(seconds / count, 1e-6), 4 * BATCH_SECONDS)
        self._runtime = runtime if runtime > self._runtime else (runtime + self._runtime) / 2
