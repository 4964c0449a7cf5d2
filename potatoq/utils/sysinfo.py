"""The machine's processors, load and disk space."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from typing import Any, NamedTuple

from potatoq.utils.objects import cached_property

AUTO_CONCURRENCY = "auto"
CGROUP_ROOT = "/sys/fs/cgroup"
PROC_SELF_CGROUP = "/proc/self/cgroup"


class CpuBudget(NamedTuple):
    """`count` is how many processes to run: the `available` processors, capped by the container's `quota`."""

    count: Any
    available: int
    quota: float | None


def is_auto_concurrency(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == AUTO_CONCURRENCY


def available_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cgroup_cpu_quota() -> float | None:
    """The tightest CPU limit, in processors, on this process's control group and those above it."""
    from pathlib import Path

    groups = {Path("/")}
    with suppress(OSError):
        for line in Path(PROC_SELF_CGROUP).read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {Path(path), *Path(path).parents}
    quotas = []
    for group in groups:
        version_2, version_1 = Path(f"{CGROUP_ROOT}{group}"), Path(f"{CGROUP_ROOT}/cpu{group}")
        for files in (
            [version_2 / "cpu.max"],
            [version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us"],
        ):
            with suppress(OSError, ValueError):  # No limit reads as "max" or -1.
                allowed, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas.append(allowed / period)
    return min((quota for quota in quotas if quota > 0), default=None)


def cpu_budget(use_cgroup_quota: bool = True) -> CpuBudget:
    available = available_cpu_count()
    quota = cgroup_cpu_quota() if use_cgroup_quota else None
    return CpuBudget(min(available, math.ceil(quota or available)), available, quota)


def load_average() -> tuple[float, ...]:
    return tuple(math.ceil(load * 100) / 100 for load in os.getloadavg())


class df:
    """The file system at `path`. Sizes are in kilobytes."""

    def __init__(self, path: str | bytes | os.PathLike[str]) -> None:
        self.path = path

    @cached_property
    def stat(self) -> os.statvfs_result:
        return os.statvfs(self.path)

    @property
    def total_blocks(self) -> float:
        return self.stat.f_blocks * self.stat.f_frsize / 1024

    @property
    def available(self) -> float:
        return self.stat.f_bavail * self.stat.f_frsize / 1024

    @property
    def capacity(self) -> int:
        """The percentage in use."""
        used = self.stat.f_blocks - self.stat.f_bfree
        return math.ceil(100 * used / (used + self.stat.f_bavail))
