"""Sends a seeded mix of tasks from a thread, and notes which sends were confirmed."""

import contextlib
import random
import threading
import time

from potatoq.exceptions import OperationalError
from tests.faults.workload import run_name


class Load(threading.Thread):
    def __init__(self, app, evidence, seed):
        super().__init__(daemon=True)
        self.app, self.evidence = app, evidence
        self.target = 0  # raised by the campaign as it goes, so that the load lasts as long as the faults
        self.finishing = False
        self.error = None
        self._random = random.Random(seed)
        self._attempts = 0

    def run(self):
        try:
            while (behind := self.target - len(self.evidence.confirmed)) > 0 or not self.finishing:
                if behind <= 0:
                    time.sleep(0.01)
                    continue
                with contextlib.suppress(OperationalError):
                    self._send(min(behind, self._random.choice([1, 1, 1, 20, 300])))
        except BaseException as error:
            self.error = error

    def _send(self, count):
        with self.app.bulk() if count > 1 else contextlib.nullcontext():
            names = [self._send_one() for _ in range(count)]
        self.evidence.confirmed.update(names)

    def _send_one(self):
        self._attempts += 1
        tasks, number, draw = self.app.tasks, self._attempts, self._random.random
        seconds = 0.08 if draw() < 0.002 else 0.001 if draw() < 0.05 else 0
        (kind,) = self._random.choices(
            ["once", "late", "kept", "eta", "chain", "retry"], [60, 25, 5, 4, 3, 3]
        )
        name = f"{kind}-{number}"
        if kind == "retry":
            self.evidence.followers[name] = run_name(name, 1)
            tasks["retrying"].apply_async(task_id=name)
            return name
        options = {"kept": {"ignore_result": False}, "eta": {"countdown": draw() * 2}}.get(kind, {})
        if kind == "chain":
            self.evidence.followers[name] = f"{name}/next"
            options["link"] = tasks["once"].si().set(task_id=f"{name}/next")
        tasks["late" if kind == "late" else "once"].apply_async((seconds,), task_id=name, **options)
        return name
