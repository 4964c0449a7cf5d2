"""One project and one command line, on Celery and on potatoq."""

import time
from functools import partial
from time import monotonic

from benchmarks.peers import PROJECT
from benchmarks.report import US, Case
from benchmarks.servers import BROKERS
from benchmarks.trial import Trial, TrialFailed

LIBRARIES = {US: "potatoq", "Celery": "celery"}
AS_POTATOQ = {"library": "potatoq"}
COMMANDS = (
    "status",
    "inspect ping -d w@bench",
    "inspect active",
    "control enable_events",
    "call noop -a [0,1]",
    "result done",
    "purge -f",
    "report",
    "shell --python",
    "graph bootsteps",
    "logtool stats log",
    "multi names 2",
    "upgrade settings settings.py --no-backup",
)
OWN_COMMANDS = ("schedule", "queues", "workers", "health", "dead list")
NEED_A_WORKER = ("status", "inspect", "control", "workers", "health")


def _trial(plan, library, tasks=1000, broker="redis", results=False, settings=None, **setup):
    trial = Trial(plan.servers, broker, tasks, library=library, **setup)
    trial.setup["settings"] = {"result_backend": trial.url if results else None, **(settings or {})}
    return trial


def _start(trial, flags):
    flags = flags.format(queues=",".join(f"{trial.queue}{number or ''}" for number in range(50)))
    trial.start([trial.setup["library"], "-A", PROJECT, "worker", "-c", "2", *flags.split()])


def _both(name, unit, measure, plan, *args, **options):
    return Case(
        name, unit, {who: partial(measure, plan, each, *args, **options) for who, each in LIBRARIES.items()}
    )


def scene(plan, library, action, arguments, flags="", **setup):
    with _trial(plan, library, **setup) as trial:
        _start(trial, flags)
        trial.wait_until_ready()
        return trial.client("scenes", action, **arguments)


def first_task(plan, library):
    with _trial(plan, library, 1) as trial:
        trial.client("scenes", "fill", AS_POTATOQ, tasks=1)
        launched = monotonic()
        _start(trial, "-B")
        return (trial.wait_for_first() - launched) * 1000


def memory(plan, library):
    with _trial(plan, library, 200) as trial:
        trial.client("scenes", "fill", AS_POTATOQ, tasks=200)
        _start(trial, "-B")
        trial.drain_rate(plan.seconds)
        return trial.memory_mb()


def _launch_to_exit(trial, arguments):
    started = monotonic()
    trial.run(arguments)
    return (monotonic() - started) * 1000


def import_time(plan, library, statement):
    program = f"from time import monotonic as now; at = now(); {statement.format(library)}; print(now() - at)"
    with _trial(plan, library) as trial:
        return float(trial.run(["-c", program])) * 1000


def help_time(plan, library):
    with _trial(plan, library) as trial:
        return _launch_to_exit(trial, ["-m", library, "--help"])


def command(plan, library, line):
    with _trial(plan, library, results=line.startswith("result")) as trial:
        (trial.folder / "settings.py").write_text("CELERY_ALWAYS_EAGER = True\n")
        if line.startswith("result"):
            trial.client("scenes", "store_result", AS_POTATOQ, task_id="done")
        if line.startswith(NEED_A_WORKER):
            _start(trial, "--without-mingle -n w@bench")
            trial.wait_until_ready()
        return _launch_to_exit(trial, ["-m", library, "-A", PROJECT, *line.split()])


def drain(plan, library, flags="", tasks=None, fill=None, action="fill", per_task=1, **setup):
    tasks = tasks or plan.tasks
    with _trial(plan, library, tasks, **setup) as trial:
        trial.client("scenes", action, AS_POTATOQ, tasks=tasks, **fill or {})
        _start(trial, f"--without-mingle {flags}")
        return trial.drain_rate(plan.seconds / 2) * per_task


def many_workers(plan, library):
    with _trial(plan, library, plan.tasks) as trial:
        for number in range(16):
            _start(trial, f"-c 1 -n w{number} --without-mingle")
        trial.wait_until_ready()
        with trial.paused():
            trial.client("scenes", "fill", AS_POTATOQ, tasks=plan.tasks)
        return trial.drain_rate(plan.seconds / 2)


def eager(plan, library):
    with _trial(plan, library, plan.tasks, settings={"task_always_eager": True}) as trial:
        return trial.client("celery_api", "send", seconds=plan.seconds / 3, most=plan.tasks)


def idle_cpu(plan, broker):
    with _trial(plan, "potatoq", broker=broker) as trial:
        _start(trial, "")
        trial.wait_until_ready()
        time.sleep(0.5)
        before, started = trial.cpu_seconds(), monotonic()
        time.sleep(plan.seconds)
        return (trial.cpu_seconds() - before) / (monotonic() - started) * 100


def celery_cases(plan):
    trip = {"seconds": plan.seconds / 3}
    yield _both("`delay().get()`", "ms", scene, plan, "round_trip", trip, "-B", results=True)
    yield _both("chord of 1,000", "ms", scene, plan, "chord", {"size": 1000}, "-B", results=True)
    yield _both("launch to first task", "ms", first_task, plan)
    yield _both("worker memory (PSS)", "MB", memory, plan)
    yield _both("`import`", "ms", import_time, plan, "import {}")
    yield _both("`from ... import Celery`", "ms", import_time, plan, "from {} import Celery")
    yield _both("`--help`", "ms", help_time, plan)


def wide_cases(plan):
    def drained(name, **options):
        return _both(name, "tasks/s", drain, plan, **options)

    waiting = {"task": "sleep", "other": 0.01}
    yield drained("defaults")
    yield drained("results on", results=True)
    yield drained("`acks_late`", settings={"task_acks_late": True})
    yield drained("info logging", flags="-l info")
    yield drained("events on", flags="-E")
    yield drained("three signal receivers", receivers=True)
    yield drained("Django", env={"DJANGO_SETTINGS_MODULE": "benchmarks.contenders.django_settings"})
    yield drained("10 kB arguments", tasks=plan.tasks // 4, fill={"size": 10_000})
    yield drained("1 MB arguments", tasks=max(plan.tasks // 200, 20), fill={"size": 1_000_000})
    yield drained("50 queues", flags="-Q {queues}", fill={"queues": 50})
    yield drained("priorities", fill={"priorities": 10})
    yield drained("retries", action="fill_with_retries")
    yield drained(
        f"{plan.tasks * 5:,} ETA tasks", tasks=plan.tasks // 20, action="fill_with_eta", per_task=101
    )
    yield drained("chain of 500", tasks=500, action="fill_with_chain")
    yield _both("eager mode", "tasks/s", eager, plan)
    yield drained("200 threads, 10 ms waits", flags="-P threads -c 200", fill=waiting)
    yield (gevent := drained("1,000 greenlets, 10 ms waits", flags="-P gevent -c 1000", fill=waiting))
    coroutines = partial(drain, plan, "potatoq", "-P asyncio -c 1000", fill=waiting | {"task": "sleep_async"})
    yield Case(
        "1,000 coroutines, 10 ms waits",
        "tasks/s",
        {US: coroutines, "Celery (gevent)": gevent.contenders["Celery"]},
    )
    yield _both(
        "p99 wait of 1 ms tasks among 1 s tasks", "ms", scene, plan, "short_among_long", {"tasks": 240}
    )
    yield _both("16 workers", "tasks/s", many_workers, plan)


def command_cases(plan):
    for line in COMMANDS:
        yield _both(f"`{line}`", "ms", command, plan, line)


def own_command_cases(plan):
    for line in OWN_COMMANDS:
        yield Case(f"`{line}`", "ms", {US: partial(command, plan, "potatoq", line)})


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
        wake = partial(scene, plan, "potatoq", "wake", {"tasks": 30}, broker=broker)
        yield Case(f"{name}: idle", "% of a core", {US: partial(idle_cpu, plan, broker)})
        yield Case(f"{name}: from send to start, when idle", "ms", {US: wake})


def backlog(plan, broker, tasks, memories):
    with _trial(plan, "potatoq", tasks, broker) as trial:
        trial.client("celery_api", "fill", tasks=tasks)
        _start(trial, "")
        rate = trial.drain_rate(plan.seconds)
        memories.append(trial.memory_mb())
        return rate


def backlog_cases(plan):
    for broker in plan.brokers:
        for tasks in (plan.tasks, plan.tasks * 10):
            name, memories = f"{BROKERS[broker]}: {tasks:,} waiting", []
            yield Case(name, "tasks/s", {US: partial(backlog, plan, broker, tasks, memories)})
            yield Case(name, "MB", {US: partial(_next_of, memories)})


def _next_of(measured):
    if not measured:
        raise TrialFailed("The drain that measures it failed.")
    return measured.pop()
