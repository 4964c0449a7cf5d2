"""Secrets stay hidden, and what comes from the broker stays data."""

import json
import pickle
import stat
import sys
from urllib.parse import urlsplit

import pytest
from kombu.exceptions import ContentDisallowed, DecodeError, OperationalError

from potatoq import Celery
from potatoq.exceptions import SecurityError
from tests.faults import garbage
from tests.faults.probes import dead_letters
from tests.support.servers import free_port

TASKS = """
NAME = "Robert'); DROP TABLE messages; -- %s %(x)s {0} \\x1b[2J[bold]"

@app.task(name="echo")
def echo(value):
    return value

@app.task(name=NAME)
def odd(value):
    raise ValueError(value)
"""


def everything_shown(project, commands):
    app = project.app
    shown = [repr(app), repr(app.conf), app.conf.humanize(with_defaults=True), app.bugreport()]
    shown += [repr(app.broker), app.broker.url, repr(app.backend), app.backend.as_uri()]
    shown += [repr(app.connection_for_write())]
    for command in commands:
        done = project.run(*command)
        assert done.stdout or done.stderr
        shown += [done.stdout, done.stderr]
    return "\n".join([*shown, *(process.log() for process in project.processes)])


@pytest.fixture(params=["in the PostgreSQL URL", "in a second URL", "in the options"])
def guarded(request, start_redis):
    """A broker, and the settings that reach it with the password `s3cret`."""
    if request.param == "in the PostgreSQL URL":
        url = request.getfixturevalue("postgres_server").url
        return url, {"backend": url}
    server = start_redis(password="s3cret")
    if request.param == "in a second URL":
        return f"redis://:s3cret@127.0.0.1:{free_port()}/0;{server.url}", {"backend": server.url}
    return f"redis://127.0.0.1:{server.port}/0", {"broker_transport_options": {"password": "s3cret"}}


def test_no_password_shows_while_all_is_well(make_project, guarded):
    project = make_project(guarded[0], TASKS, **guarded[1])
    project.worker("-l", "debug", "-E")
    assert project.module.echo.delay(1).get(45) == 1
    inspector = project.app.control.inspect(timeout=30, limit=1)
    replies = [inspector.conf(), inspector.stats(), inspector.report(), inspector.active_queues()]
    assert all(replies)
    shown = everything_shown(project, [["report"], ["schedule"]]) + repr(replies)
    assert "127.0.0.1" in shown
    assert "s3cret" not in shown + repr(project.app.broker.registry.workers())


@pytest.mark.parametrize("kind", ["redis", "postgres", "amqp"])
def test_no_password_shows_when_it_is_refused(make_project, request, start_redis, kind):
    if kind == "amqp":
        right = request.getfixturevalue("amqp_url")
    else:
        right = (
            start_redis(password="x") if kind == "redis" else request.getfixturevalue("postgres_server")
        ).url
    parts = urlsplit(right)
    url = parts._replace(netloc=f"admin:wrong-s3cret@{parts.hostname}:{parts.port}").geturl()
    project = make_project(url, TASKS)
    with pytest.raises(OperationalError, match=r"(?i)password|login|access") as caught:
        project.module.echo.delay(1)
    worker = project.worker("-l", "debug", wait=False)
    project.wait_until(lambda: worker.popen.poll() is not None or "Trying again" in worker.log())
    assert "s3cret" not in everything_shown(project, [["status"]]) + repr(caught.value)


def test_names_and_arguments_stay_text(make_project, broker_url):
    project = make_project(broker_url, TASKS, task_dead_letter_failures=True)
    text = project.module.NAME
    queue = 'q\'); DROP TABLE messages; -- %s ]] "é"'
    worker = project.worker("-Q", queue)
    assert project.module.echo.apply_async([text], queue=queue, task_id=queue).get(45) == text
    failed = project.module.odd.apply_async([text], queue=queue)
    assert failed.get(45, propagate=False).args == (text,)
    project.wait_until(lambda: failed.id in dead_letters(project.app))
    listed = project.run("dead", "list")
    assert "Robert" in listed.stdout, listed.stderr
    assert "\x1b" not in listed.stdout + worker.log()


@pytest.mark.parametrize(
    ("module", "name"), [("os", "system"), ("subprocess", "Popen"), ("builtins", "open")]
)
def test_a_stored_exception_cannot_name_something_to_call(redis_server, tmp_path, module, name):
    mark = tmp_path / "code ran"
    message = {"system": [f"touch '{mark}'"], "Popen": [["touch", str(mark)]], "open": [str(mark), "w"]}[name]
    error = {"exc_module": module, "exc_type": name, "exc_message": message}
    redis_server.client.set("celery-task-meta-id", json.dumps({"status": "FAILURE", "result": error}))
    with pytest.raises(SecurityError):
        Celery(backend=redis_server.url, set_as_current=False).AsyncResult("id").get(30)
    assert not mark.exists()


def test_a_stored_exception_imports_nothing(redis_server):
    error = {"exc_module": "tabnanny", "exc_type": "NannyNag", "exc_message": [1, 2, 3]}
    redis_server.client.set("celery-task-meta-id", json.dumps({"status": "FAILURE", "result": error}))
    result = Celery(backend=redis_server.url, set_as_current=False).AsyncResult("id")
    assert type(result.result).__name__ == "NannyNag"
    assert "tabnanny" not in sys.modules


def test_a_pickled_result_is_not_loaded(redis_server, tmp_path):
    redis_server.client.set("celery-task-meta-id", pickle.dumps(garbage.Marks(mark := tmp_path / "code ran")))
    with pytest.raises((DecodeError, ContentDisallowed)):
        Celery(backend=redis_server.url, set_as_current=False).AsyncResult("id").get(30)
    assert not mark.exists()


def test_the_sqlite_files_and_the_workers_state_are_private(make_project, sqlite_url, tmp_path):
    project = make_project(sqlite_url, TASKS)
    project.worker()
    project.module.echo.delay("private").get(45)
    paths = [
        *tmp_path.glob("broker.sqlite3*"),
        *project.folder.glob("results.sqlite3*"),
        project.folder / "state",
    ]
    assert len(paths) >= 5
    assert [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
