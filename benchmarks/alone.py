"""potatoq on each broker, in the cases that have a goal of their own and no peer."""

import time
from functools import partial
from time import monotonic

from benchmarks.report import US, Case
from benchmarks.servers import BROKERS
from benchmarks.trial import TrialFailed
from benchmarks.versus import drain, project_trial, scene, start_worker


def idle_cpu(plan, broker):
    with project_trial(plan, "potatoq", broker=broker) as trial:
        start_worker(trial, "")
        trial.wait_until_ready()
        time.sleep(0.5)
        before, started = trial.cpu_seconds(), monotonic()
        time.sleep(plan.seconds)
        return (trial.cpu_seconds() - before) / (monotonic() - started) * 100


def result_cases(plan):
    for broker in (each for each in plan.brokers if each != "amqp"):
        name, setup = BROKERS[broker], {"broker": broker, "results": True}
        trip = partial(scene, plan, "potatoq", "round_trip", {"seconds": plan.seconds / 3}, **setup)
        chord = partial(scene, plan, "potatoq", "chord", {"size": 1000}, **setup)
        yield Case(f"{name}: drain", "tasks/s", {US: partial(drain, plan, "potatoq", **setup)})
        yield Case(f"{name}: `delay().get()`", "ms", {US: trip})
        yield Case(f"{name}: chord of 1,000", "ms", {US: chord})


def idle_cases(plan):
    for broker in plan.brokers:
        name = BROKERS[broker]
        wake = partial(scene, plan, "potatoq", "wake", {"tasks": 60}, broker=broker)
        yield Case(f"{name}: idle", "% of a core", {US: partial(idle_cpu, plan, broker)})
        yield Case(f"{name}: from send to start, when idle", "ms", {US: wake})


def backlog(plan, broker, tasks, first, memories):
    with project_trial(plan, "potatoq", tasks, broker) as trial:
        trial.client("celery_api", "fill", tasks=tasks)
        start_worker(trial, "")
        rate = trial.drain_rate(plan.seconds * 5, first)
        memories.append(trial.memory_mb())
        return rate


def backlog_cases(plan):
    """The same number of tasks from each backlog, since a longer drain also meets periodic housekeeping."""
    few, many = plan.tasks, plan.tasks * 10
    for broker in plan.brokers:
        for first, tasks in ((few, few), (few, many), (many, many)):
            name, memories = f"{BROKERS[broker]}: {first:,} of {tasks:,} waiting", []
            yield Case(name, "tasks/s", {US: partial(backlog, plan, broker, tasks, first, memories)})
            if first == tasks:
                yield Case(name, "MB", {US: partial(_next_of, memories)})


def _next_of(measured):
    if not measured:
        raise TrialFailed("The drain that measures it failed.")
    return measured.pop()
