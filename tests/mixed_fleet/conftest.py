import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.project import Process
from tests.support.waiting import wait_until


class Fleet:
    """Workers and clients of either kind, "celery" or "potatoq", on one broker."""

    def __init__(self, folder, broker, backend):
        self.folder = folder
        self.broker = broker
        self.processes = []
        self.env = os.environ | {"FLEET_BROKER": broker, "FLEET_BACKEND": backend, "C_FORCE_ROOT": "1"}
        for name in ("fleet.py", "exercise.py"):
            shutil.copy(Path(__file__).with_name(name), folder)
        (folder / "runs.txt").touch()

    def start(self, kind, *words):
        log = self.folder / f"{kind}-{len(self.processes)}.log"
        command = [sys.executable, "-m", kind, "-A", "fleet", *words]
        self.processes.append(Process(command, log, cwd=self.folder, env=self.env))
        return self.processes[-1]

    def worker(self, kind, *words, queues=None):
        """Each kind has a queue of its own. The default queue is Celery's."""
        pool = words if "-P" in words else ("-c", "1", *words)
        own = ("--without-mingle",) if kind == "celery" else ()
        return self.start(kind, "worker", "-l", "info", "-n", f"{kind}@h", "-Q", queues or kind, *own, *pool)

    def ready(self, *workers):
        for worker in workers:
            worker.wait_for_log(" ready.")
        return workers

    def _run(self, command, source=None):
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True, "timeout": 150}
        return subprocess.run(command, input=source or "", **options)

    def command(self, kind, *words):
        return self._run([sys.executable, "-m", kind, "-A", "fleet", *words])

    def client(self, kind, source):
        """Run a program that has the project's names, and return what it prints."""
        alias = "import potatoq.compat; potatoq.compat.install()\n" if kind == "potatoq" else ""
        program = f"{alias}from fleet import *\nassert KIND == {kind!r}\n{textwrap.dedent(source)}"
        done = self._run([sys.executable, "-"], program)
        assert done.returncode == 0, done.stderr + self.logs()
        return done.stdout

    def runs(self):
        return sorted((self.folder / "runs.txt").read_text().splitlines())

    def logs(self):
        return "\n".join(process.log()[-3000:] for process in self.processes)

    def wait_until(self, condition):
        return wait_until(condition, 60, lambda: f"{self.runs()}\n{self.logs()}")


@pytest.fixture(params=["redis", "amqp"])
def fleet(request, tmp_path, redis_url):
    fleet = Fleet(tmp_path, request.getfixturevalue(f"{request.param}_url"), redis_url)
    yield fleet
    for process in fleet.processes:
        process.kill()
