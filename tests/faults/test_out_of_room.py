"""A broker that runs out of room refuses sends, and keeps what it has confirmed."""

import contextlib
import itertools
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from kombu.exceptions import OperationalError

from potatoq.exceptions import StorageError
from tests.faults.probes import dead_letters
from tests.support.postgres import UNPRIVILEGED, PostgresServer, server_folder
from tests.support.servers import missing_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

TASKS = """
@app.task(name="note", ignore_result=True)
def note(value, padding=""):
    record(value)

@app.task(name="echo")
def echo(value, padding):
    record(value)
    return padding

@app.task(name="twice", bind=True, ignore_result=True)
def twice(self, value, padding):
    if not self.request.retries:
        raise self.retry(countdown=0)
    record(value)
"""


@pytest.fixture
def small_disk():
    """A file system of 80 MB. It is mounted for one process alone, and goes when that ends."""
    with server_folder() as folder:
        alone = ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount"]
        script = f"mount -t tmpfs -o size=80m tmpfs {folder} && echo mounted && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*alone, "sh", "-c", script], **pipes, **UNPRIVILEGED) as process:
            if not process.stdout.readline():
                missing_server("A mount of one's own")
            yield Path(f"/proc/{process.pid}/root{folder}")


@contextlib.contextmanager
def filled(disk):
    def run(*command):
        return subprocess.run(command, capture_output=True, text=True, **UNPRIVILEGED)

    assert "No space" in run("dd", "if=/dev/zero", f"of={disk}/ballast", "bs=1M").stderr
    yield
    assert run("rm", disk / "ballast").returncode == 0


@pytest.mark.parametrize("full", ["tables", "log"])
def test_postgres_refuses_sends_and_the_worker_waits_with_nothing_lost(make_project, small_disk, full):
    with server_folder() as folder, contextlib.closing(PostgresServer(folder, small_disk)) as server:
        project = make_project(server.url, TASKS, backend=server.url)
        worker, echo = project.worker("-l", "warning", wait=False), project.module.echo
        echo.delay(-1, "").get(45)
        confirmed = [echo.apply_async([number, os.urandom(500).hex()], countdown=2) for number in range(200)]
        with filled(small_disk):
            if full == "log":  # the server cannot go on without a new segment, and ends
                server.switch_log()
            with pytest.raises(OperationalError):
                for number in itertools.count(200):
                    confirmed.append(echo.delay(number, os.urandom(500).hex()))
            worker.wait_for_log("Trying again")
        if full == "log":
            server.kill()
            server.start()
        echo.delay(-2, "").get(45)
        assert all(len(result.get(45)) == 1000 for result in confirmed)
        ran = [number for number in project.records() if 0 <= number != len(confirmed)]
        assert sorted(ran) == list(range(len(confirmed)))
        assert not dead_letters(project.app)
        assert worker.stop() == 0


def test_workers_empty_a_full_redis_of_tasks_that_retry_and_have_next_steps(make_project, redis_server):
    project = make_project(redis_server.url, TASKS)
    for number in range(0, 100, 2):
        (project.module.twice.s(number, "x" * 50_000) | project.module.note.si(number + 1)).delay()
    redis_server.client.config_set("maxmemory", 1)
    project.worker(wait=False)
    project.wait_until(lambda: len(project.records()) >= 100)
    assert sorted(project.records()) == list(range(100))


def test_workers_empty_a_full_redis_that_also_holds_their_results(make_project, redis_server):
    backend = redis_server.url.removesuffix("0") + "1"
    project = make_project(redis_server.url, TASKS, backend=backend, task_track_started=True)
    with project.app.bulk():
        sent = [project.module.note.apply_async([n, "x" * 50_000], ignore_result=False) for n in range(200)]
    redis_server.client.config_set("maxmemory", redis_server.client.info()["used_memory"] // 2)
    with pytest.raises(OperationalError, match="OOM"):
        project.module.note.delay("refused")
    project.worker(wait=False)
    project.wait_until(lambda: all(result.successful() for result in sent))
    assert project.records() == list(range(200))


def test_results_do_not_overfill_a_redis_that_is_not_the_broker(make_project, sqlite_url, redis_server):
    backend = make_project(sqlite_url, TASKS, backend=redis_server.url).app.backend
    redis_server.client.config_set("maxmemory", 1)
    with pytest.raises(StorageError, match="OOM"):
        backend.store_encoded([("id", backend.encode_success("id", 1, None))])


def test_sqlite_refuses_sends_and_the_worker_waits_with_nothing_lost(make_project, sqlite_url):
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
