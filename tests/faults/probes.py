"""Looking at workers and brokers from outside."""

import os
from pathlib import Path

import pytest

from tests.faults.cluster import children_of


def dead_letters(app):
    """The reasons, by task id."""
    return {letter.task_id: letter.reason for letter in app.broker.dead_letters.page(0, 10_000)}


def _folders(pid):
    if not Path("/proc/self").exists():
        pytest.skip("needs Linux's /proc")
    return [Path(f"/proc/{each}") for each in (pid, *children_of(pid))]


def memory_of(process, field="RssAnon"):
    """In bytes, with its children."""
    lines = [
        line for folder in _folders(process.pid) for line in (folder / "status").read_text().splitlines()
    ]
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def descriptors_of(process):
    return sum(len(os.listdir(folder / "fd")) for folder in _folders(process.pid))
