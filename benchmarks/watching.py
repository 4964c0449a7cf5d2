"""How fast the dashboard answers, and what it costs workers: `python -m benchmarks.watching`. Linux only."""

import argparse
import contextlib
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import psutil
from prometheus_client.utils import floatToGoString

from benchmarks.pages import measured_on, replace_table
from benchmarks.servers import BROKERS, Servers
from benchmarks.trial import Trial
from potatoq.monitor.snapshot import LONGEST_REST, SHORTEST_REST

PAGE = Path(__file__).parents[1] / "docs" / "monitoring.md"
PROJECT = ["potatoq", "-A", "benchmarks.contenders.watched"]
WORKER = "drain@bench"
TASKS, ENTRIES, LETTERS = 1_000_000, 10_000, 1_000
EMPTY_TASKS = 80_000
TASK_SECONDS = 70e-6  # so that the backlog outlasts the watch
PATHS = [
    "/",
    "/metrics",
    "/schedules",
    "/schedules?q=77&span=week",
    "/schedules/entry?name=entry-7",
    "/schedules/new",
    "/queues",
    "/workers",
    "/dead",
    f"/task?id=dead-{LETTERS - 1}",
]
WATCH_SECONDS = int(LONGEST_REST)  # so that the watch sees every kind of reading
WATCH = sorted([*((at, "/") for at in range(0, WATCH_SECONDS, 2)), (13, "/metrics"), (27, "/metrics")])
COLUMNS = ["broker", "median answer", "slowest page", "slowest scrape", "drain rate lost", "counting"]


class Watched(Trial):
    """A worker that schedules, and at first leaves the backlog alone, and a dashboard."""

    def __init__(self, servers, broker):
        super().__init__(
            servers, broker, TASKS, library="potatoq", entries=ENTRIES, hour=time.gmtime().tm_hour
        )
        self.setup["side_queue"] = f"{self.queue}-side"

    def fill(self):
        self.start([*PROJECT, "worker", "-c", "2", "-n", WORKER, "-Q", self.setup["side_queue"]])
        call = f"fill({TASKS}, {EMPTY_TASKS}, {TASK_SECONDS}, {LETTERS})"
        code = f"from benchmarks.contenders.watched import fill; {call}"
        subprocess.run([sys.executable, "-c", code], check=True, **self._options({}))

    def open_dashboard(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = probe.getsockname()
        self.start([*PROJECT, "dashboard", "--port", str(self._address[1])])
        self._dashboard = psutil.Process(self.workers[-1].pid)
        self.wait_until(lambda: "The dashboard is at" in (self.folder / "log").read_text())
        time.sleep(SHORTEST_REST)
        self._idle_threads = self._dashboard.num_threads()

    def fetch(self, path):
        with urllib.request.urlopen("http://{}:{}".format(*self._address) + path) as response:
            return response.read()

    def time(self, path):
        started = monotonic()
        self.fetch(path)
        return monotonic() - started

    def answers(self):
        """The first round has the dashboard read everything again, and the others meet those readings."""
        times = [(self.time(path), path) for _ in range(5) for path in PATHS]
        metrics = self.fetch("/metrics").decode()
        assert f'ready{{queue="{self.queue}"}} {floatToGoString(TASKS)}' in metrics, "the backlog is missing"
        assert metrics.count("potatoq_schedule_paused{") == ENTRIES, "entries are missing"
        self.wait_until(lambda: not self._is_at_work())
        page, path = max(each for each in times if each[1] != "/metrics")
        scrape = max(seconds for seconds, path in times if path == "/metrics")
        median = statistics.median(seconds for seconds, _ in times)
        cells = [f"{seconds * 1000:,.0f} ms" for seconds in (median, page, scrape)]
        return [cells[0], f"{cells[1]} (`{path.partition('?')[0]}`)", cells[2]]

    def _is_at_work(self):
        """Each request and each reading has a thread."""
        return self._dashboard.num_threads() > self._idle_threads

    def start_draining(self):
        """Returns the worker's CPU time for a task that does nothing."""
        before = self.cpu_seconds()
        self.run(["-m", "potatoq", "-b", self.url, "control", "-d", WORKER, "add_consumer", self.queue])
        self.wait_until(lambda: self.stamps()[EMPTY_TASKS - 1])
        return (self.cpu_seconds() - before) / EMPTY_TASKS

    def loss(self):
        """The drain rate over the whole watch, against that between the dashboard's spells of work."""
        spells, start = [], monotonic()
        for at, path in WATCH:
            time.sleep(max(start + at - monotonic(), 0))
            began = monotonic()
            self.fetch(path)
            while self._is_at_work():
                time.sleep(0.01)
            spells.append((began, monotonic()))
        time.sleep(max(start + WATCH_SECONDS - monotonic(), 0))
        end, ran = monotonic(), sorted(filter(None, self.stamps()))
        assert len(ran) < TASKS, "the backlog ran out"
        all_tasks = bisect(ran, end) - bisect(ran, start)
        quiet_tasks = all_tasks - sum(bisect(ran, last) - bisect(ran, first) for first, last in spells)
        quiet_seconds = end - start - sum(last - first for first, last in spells)
        return 1 - (all_tasks / (end - start)) / (quiet_tasks / quiet_seconds)

    def costs(self, counting_seconds):
        with self:
            share = counting_seconds / self.start_draining()
            return [f"{self.loss():.1%}", f"{share:.1%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", nargs="+", choices=BROKERS, default=list(BROKERS))
    parser.add_argument("--write", action="store_true", help=f"Replace the table at the end of {PAGE.name}.")
    options = parser.parse_args()
    lines = [measured_on(), ""]
    lines += [f"| {' | '.join(COLUMNS)} |", "|---" + "|--:" * (len(COLUMNS) - 1) + "|"]
    print("\n".join(lines), flush=True)
    with Servers() as servers, contextlib.ExitStack() as stack:
        trials = {broker: stack.enter_context(Watched(servers, broker)) for broker in options.brokers}
        with ThreadPoolExecutor(len(trials)) as pool:
            list(pool.map(Watched.fill, trials.values()))
            list(pool.map(Watched.open_dashboard, trials.values()))
        counting = trials[options.brokers[0]].client("watched", "counting_seconds")
        answers = {broker: trial.answers() for broker, trial in trials.items()}
        for broker, trial in trials.items():
            lines.append(f"| {' | '.join([BROKERS[broker], *answers[broker], *trial.costs(counting)])} |")
            print(lines[-1], flush=True)
    if options.write:
        replace_table(PAGE, lines)


if __name__ == "__main__":
    main()
