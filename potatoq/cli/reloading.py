"""`potatoq worker --reload`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import click

from potatoq.utils import launch

_INTERVAL = 0.5
_WATCHED = (".py", ".toml", ".yaml", ".yml")
_WATCHER = "POTATOQ_RELOADER"


def is_watched() -> bool:
    return _WATCHER in os.environ


def run_and_reload() -> int:
    """Run this program, and again after each change to the files under this folder."""
    command, environment = [sys.executable, *sys.orig_argv[1:]], os.environ | {_WATCHER: str(os.getpid())}
    stops: list[int] = []
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(signum, lambda received, _: stops.append(received))
    signal.signal(signal.SIGHUP, lambda *_: stops.append(signal.SIGTERM))
    while True:
        seen = _snapshot()
        # In a session of its own, so that Ctrl+C reaches it once, from here.
        worker = subprocess.Popen(command, start_new_session=True, env=environment, cwd=launch.folder)
        while not stops and _snapshot() == seen:
            if worker.returncode is None and worker.poll() is not None:
                click.echo("The worker has ended. It will start again when the code changes.")
            time.sleep(_INTERVAL)
        if not stops:
            click.echo("The code has changed. Restarting the worker.")
            worker.terminate()
        passed_on = 0
        while worker.poll() is None:
            for stop in stops[passed_on:]:
                worker.send_signal(stop)
                passed_on += 1
            time.sleep(0.05)
        if stops:
            return worker.returncode


def _snapshot() -> dict[str, int]:
    times = {}
    for folder, subfolders, names in os.walk("."):
        subfolders[:] = [name for name in subfolders if _is_source(Path(folder, name))]
        for path in (os.path.join(folder, name) for name in names if name.endswith(_WATCHED)):
            with suppress(FileNotFoundError):
                times[path] = os.stat(path).st_mtime_ns
    return times


def _is_source(folder: Path) -> bool:
    return not (
        folder.name.startswith((".", "__pycache__", "node_modules")) or (folder / "pyvenv.cfg").exists()
    )
