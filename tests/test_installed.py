"""A project that has swapped its import, on a wheel installed away from the checkout with no extras."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.project import Process
from tests.support.waiting import wait_until

PROJECT = """
from datetime import timedelta
from potatoq import Celery
from potatoq.schedules import crontab

app = Celery("proj", broker="sqlite:///broker.sqlite3")
app.conf.update(worker_state_dir="state")
kept = {"expires": 600}
app.conf.beat_schedule = {
    "seconds": {"task": "note", "schedule": 1, "args": ["seconds"], "options": kept},
    "delta": {"task": "note", "schedule": timedelta(seconds=1), "args": ["delta"], "options": kept},
    "text": {"task": "note", "schedule": "* * * * *", "args": ["text"]},
    "nightly": {"task": "note", "schedule": crontab(hour=3, minute=0), "args": ["nightly"]},
}

@app.on_after_configure.connect
def add_entries(sender, **_):
    sender.add_periodic_task(1.0, note.s("added"), name="added", expires=600)

@app.task(name="note", bind=True)
def note(self, entry):
    with open(entry + ".runs", "a") as file:
        file.write(self.request.periodic_fire_time + "\\n")
"""
EVERY_SECOND = ("seconds", "delta", "added")


def install(folder):
    def run(*command):
        subprocess.run(command, check=True, capture_output=True)

    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, Path(__file__).parent.parent)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *folder.glob("*.whl"))
    return [folder / "venv/bin/potatoq", "-A", "proj"]


@pytest.mark.timeout(400)
def test_each_fire_runs_once_while_three_workers_are_killed_in_turn(tmp_path):
    potatoq = install(tmp_path)
    (tmp_path / "proj.py").write_text(PROJECT)
    workers = []

    def start():
        log = tmp_path / f"worker-{len(workers)}.log"
        workers.append(Process([*potatoq, "worker", "-c", "1", "-l", "info"], log, cwd=tmp_path))

    def ask(*arguments):
        return subprocess.run([*potatoq, *arguments], cwd=tmp_path, capture_output=True, text=True).stdout

    def fires(entry):
        runs = tmp_path / f"{entry}.runs"
        lines = runs.read_text().split("\n")[:-1] if runs.exists() else []
        return [int(datetime.fromisoformat(line).timestamp()) for line in lines]

    def missing():
        return sum(max(ran) - min(ran) + 1 - len(set(ran)) for ran in map(fires, EVERY_SECOND))

    try:
        for _ in range(3):
            start()
        for worker in workers[:3]:
            worker.wait_for_log(" ready.")
        for victim in workers[:3]:
            seen = len(fires("added"))
            wait_until(lambda seen=seen: len(fires("added")) >= seen + 2, 60, victim.log)
            victim.kill()
            start()
        seen = len(fires("added"))
        wait_until(lambda: len(fires("added")) >= seen + 2, 60, workers[-1].log)
        # A run that a kill cut off is a dead letter.
        wait_until(lambda: missing() <= ask("dead").count("worker lost"), 60, workers[-1].log)
        listing = ask("schedule")
    finally:
        for worker in workers:
            worker.kill()

    assert all(len(ran) == len(set(ran)) for ran in map(fires, (*EVERY_SECOND, "text")))
    assert all(name in listing for name in (*EVERY_SECOND, "text", "nightly", "NEXT RUN", " ago"))
