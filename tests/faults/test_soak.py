"""Nothing grows with the number of tasks that have passed."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from tests.faults.probes import descriptors_of, memory_of
from tests.support.postgres import sql

TASKS = """
@app.task(name="quiet", ignore_result=True)
def quiet(value):
    pass

@app.task(name="echo")
def echo(value):
    return value

@app.task(name="note", ignore_result=True)
def note(value, padding=""):
    record(value)

@app.task(name="hog")
def hog():
    ballast = b"x" * 100_000_000
    raise ValueError(len(ballast))
"""
ROUNDS = 10


def stored_bytes(app, url):
    match url.partition(":")[0]:
        case "sqlite":
            file = Path(url.removeprefix("sqlite:///"))
            return sum(each.stat().st_size for each in file.parent.glob(f"{file.name}*"))
        case "redis":
            return redis.Redis.from_url(url).info("memory")["used_memory_dataset"]
        case "postgresql":
            return sql(url, "SELECT pg_database_size(current_database())")[0][0]
    return 1000 * app.broker.queues.depth("celery").ready


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("count", [20_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_memory_descriptors_and_storage_stay_flat(make_project, broker_url, count):
    project = make_project(broker_url, TASKS)
    worker, samples = project.worker("-c", "2", "-l", "warning", wait=False), []
    for _ in range(ROUNDS):
        for _ in range(0, count // ROUNDS, 2000):
            with project.app.bulk():
                for number in range(2000):
                    project.module.quiet.delay(number)
            project.module.echo.delay(1).get(90)
        samples.append((memory_of(worker), descriptors_of(worker), stored_bytes(project.app, broker_url)))
    print(samples)
    early, late = (map(max, zip(*half, strict=True)) for half in (samples[:5], samples[5:]))
    memory, descriptors, storage = (after - before for before, after in zip(early, late, strict=True))
    assert memory < 8e6, samples
    assert descriptors <= 8, samples
    assert storage < 32e6, samples


@pytest.mark.parametrize("count", [8, pytest.param(50, marks=pytest.mark.long)])
def test_tasks_that_allocate_and_raise_leave_nothing_behind(make_project, sqlite_url, count):
    project = make_project(sqlite_url, TASKS)
    worker = project.worker()
    for _ in range(count):
        assert isinstance(project.module.hog.delay().get(45, propagate=False), ValueError)
    assert memory_of(worker, "VmHWM") < 500e6
    project.module.echo.delay(1).get(45)
    assert memory_of(worker) < 150e6


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_refuses_sends_and_pauses_the_worker_with_nothing_lost(make_project, sqlite_url):
    """A cap on the size of files fails the same writes as a full disk does."""
    project = make_project(sqlite_url, TASKS)
    script = f"""if True:
        import itertools, resource, {project.module_name} as project
        from potatoq.exceptions import OperationalError
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        try:
            for number in itertools.count():
                project.note.delay(number, "x" * 2000)
        except OperationalError:
            print(number)
    """
    confirmed = int(subprocess.check_output([sys.executable, "-c", script], cwd=project.folder))
    assert project.app.broker.queues.depth("celery").ready == confirmed > 0
    worker = project.worker("-P", "solo")
    project.wait_for_records(confirmed)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (2**16, resource.RLIM_INFINITY))
    with project.app.bulk():
        for number in range(confirmed, confirmed + 100):
            project.module.note.delay(number)
    worker.wait_for_log("Trying again")
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert sorted(project.wait_for_records(confirmed + 100)) == list(range(confirmed + 100))
