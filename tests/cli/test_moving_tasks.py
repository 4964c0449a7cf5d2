from contextlib import closing

import pytest
from kombu import Queue

from potatoq import Celery
from potatoq.contrib import migrate
from tests.support.apps import take_requests


def arguments(app, queue="celery"):
    return [request.args[0] for request in take_requests(app, queue)]


@pytest.fixture
def other(tmp_path):
    with closing(Celery(broker=f"sqlite:///{tmp_path}/other.sqlite3", set_as_current=False)) as app:
        yield app


@pytest.mark.parametrize(
    "kind",
    ["redis", "amqp", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("sqlite", "postgres"))],
)
def test_tasks_move_to_another_broker_and_back(kind, request, make_project, other):
    broker_url = request.getfixturevalue(f"{kind}_url")
    project = make_project(broker_url, "app.task(name='note')(record)", task_compression="gzip")
    ids = [project.app.send_task("note", [number]).id for number in range(150)]
    project.app.send_task("note", ["later"], countdown=3600)
    project.app.send_task("note", ["mail"], queue="mail")

    away = project.run("migrate", "-a", "-Q", "celery,mail", broker_url, other.conf.broker_url)

    assert f"/152: note[{ids[0]}]\n" in away.stdout, away.stderr
    assert away.stdout.endswith("Moved 152 tasks.\n")
    assert other.broker.queues.depth("celery").parked == 1
    assert project.app.broker.queues.depth("celery").ready == 0

    project.run("migrate", "-a", other.conf.broker_url, broker_url)
    project.worker("-Q", "celery,mail")

    assert sorted(project.wait_for_records(151), key=str) == sorted([*range(150), "mail"], key=str)


def test_the_default_is_to_copy(sqlite_url, make_project, other):
    project = make_project(sqlite_url, "")
    for number, name in enumerate("abaa"):
        project.app.send_task(name, [number])

    copied = project.run(
        "migrate", "-T", "a", "-n", "2", "-Q", "celery:new", sqlite_url, other.conf.broker_url
    )

    assert "Copied 2 tasks" in copied.stdout, copied.stderr
    assert (arguments(project.app), arguments(other, "new")) == ([0, 1, 2, 3], [0, 2])


def test_a_broker_is_not_copied_onto_itself(sqlite_url, make_project):
    refused = make_project(sqlite_url, "").run("migrate", sqlite_url, sqlite_url)

    assert (refused.returncode, "brokers are the same" in refused.stderr) == (2, True)


def test_nothing_is_lost_when_the_destination_fails(memory_app, other):
    def fail_on_the_second(producer, body, message, queues):
        if body[0] == [1]:
            raise OSError
        migrate.migrate_task(producer, body, message, queues)

    for number in range(3):
        memory_app.send_task("a", [number])

    with pytest.raises(OSError):
        migrate.migrate_tasks(
            memory_app.connection(), other.connection(), fail_on_the_second, ack_messages=True
        )

    assert (arguments(memory_app), arguments(other)) == ([1, 2], [0])


def test_a_task_that_may_not_be_decoded_still_moves(memory_app, other):
    memory_app.send_task("a", [{1}], serializer="pickle")

    migrate.migrate_tasks(memory_app.connection(), other.connection(), ack_messages=True)

    assert [each.args for each in take_requests(other, accept=["pickle"])] == [[{1}]]


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("target", ["fast", Queue("fast"), ("", "fast")])
def test_one_task_moves_to_another_queue(target, protocol, memory_app):
    memory_app.conf.task_protocol = protocol
    ids = [memory_app.send_task("a", [number]).id for number in range(3)]

    assert migrate.move_task_by_id(ids[1], target).filtered == 1
    assert (arguments(memory_app), arguments(memory_app, "fast")) == ([0, 2], [1])


def test_a_task_sent_back_to_its_queue_is_met_once(memory_app):
    for number, name in enumerate("aba"):
        memory_app.send_task(name, [number])

    state = migrate.move_by_taskmap({"a": "celery"})

    assert (state.count, state.filtered, arguments(memory_app)) == (3, 2, [1, 0, 2])


def test_a_task_moves_to_one_worker(memory_app):
    sent = memory_app.send_task("a", [1])

    migrate.move_direct_by_id(sent.id, "w@h")

    assert arguments(memory_app, "w@h.dq2") == [1]
