"""One contender on one empty broker: its processes, and the times at which its tasks ran."""

import array
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from time import monotonic

import psutil

ROOT = Path(__file__).parent.parent
PATIENCE = 60


class TrialFailed(Exception):
    pass


class Trial(contextlib.ExitStack):
    def __init__(self, servers, broker, tasks, env=None, **setup):
        super().__init__()
        self.tasks = tasks
        self.workers = []
        self.queue = f"bench{uuid.uuid4().hex[:10]}"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="potatoq-bench-")))
        self.url = self.enter_context(servers.empty(broker, self.folder, self.queue))
        self._stamps = self.folder / "stamps"
        self._stamps.write_bytes(bytes(8 * (tasks + 100)))
        self._log = self.enter_context((self.folder / "log").open("ab"))
        self._env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self._env |= {"PYTHONPATH": str(ROOT), **(env or {})}
        self.setup = {"url": self.url, "queue": self.queue, "stamps": str(self._stamps), **setup}

    def _options(self, setup):
        env = self._env | {"BENCH_SETUP": json.dumps(self.setup | setup)}
        return {"cwd": self.folder, "env": env, "stdin": subprocess.DEVNULL, "stderr": self._log}

    def _failure(self, what):
        return TrialFailed(f"{what}\n{(self.folder / 'log').read_text(errors='replace')[-1500:]}")

    def run(self, arguments, **setup):
        """Run Python to its end, and return what it printed."""
        try:
            return subprocess.check_output(
                [sys.executable, *arguments], timeout=PATIENCE, **self._options(setup)
            )
        except subprocess.SubprocessError as error:
            raise self._failure(error) from None

    def client(self, module, action, setup=None, **arguments):
        command = ["-m", "benchmarks.client", module, action, json.dumps(arguments)]
        return json.loads(self.run(command, **setup or {}))

    def start(self, arguments):
        command = [sys.executable, "-m", *arguments]
        worker = subprocess.Popen(command, stdout=self._log, start_new_session=True, **self._options({}))
        self.workers.append(worker)
        self.callback(worker.wait)
        self.callback(self._signal, worker, signal.SIGKILL)

    @staticmethod
    def _signal(worker, number):
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(worker.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.send_signal(number)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, number)

    @contextlib.contextmanager
    def paused(self):
        for worker in self.workers:
            self._signal(worker, signal.SIGSTOP)
        yield
        for worker in self.workers:
            self._signal(worker, signal.SIGCONT)

    def wait_until(self, condition):
        deadline = monotonic() + PATIENCE
        while not condition():
            if monotonic() > deadline or any(worker.poll() is not None for worker in self.workers):
                raise self._failure("The worker stalled or ended.")
            time.sleep(0.05)

    def wait_until_ready(self):
        ready = self.folder / "ready"
        self.wait_until(lambda: ready.exists() and len(ready.read_text()) >= len(self.workers))

    def stamps(self):
        return array.array("d", self._stamps.read_bytes())[: self.tasks]

    def wait_for_first(self):
        self.wait_until(lambda: self._stamps.read_bytes().strip(b"\0"))
        return min(filter(None, self.stamps()))

    def drain_rate(self, seconds):
        """Tasks a second until all have run or the time is up, less the first and last twentieth."""
        deadline = self.wait_for_first() + seconds
        self.wait_until(lambda: 0.0 not in self.stamps() or monotonic() > deadline)
        times = sorted(filter(None, self.stamps()))
        if len(times) < 2:
            raise self._failure("Only one task ran.")
        margin = len(times) // 20
        return (len(times) - 2 * margin - 1) / (times[-1 - margin] - times[margin])

    def _processes(self):
        tops = [psutil.Process(worker.pid) for worker in self.workers]
        return [process for top in tops for process in (top, *top.children(recursive=True))]

    def memory_mb(self):
        return sum(process.memory_full_info().pss for process in self._processes()) / 1e6

    def cpu_seconds(self):
        """From the scheduler's own count, which is finer than clock ticks."""
        threads = (
            path for each in self._processes() for path in Path(f"/proc/{each.pid}/task").glob("*/schedstat")
        )
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9
