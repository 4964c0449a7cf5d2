"""Parts of Celery's API that no program in compat_tests can compare."""

import threading

import click
import pytest
from click.testing import CliRunner

from potatoq import Celery, bootsteps
from potatoq.app import defaults
from potatoq.beat import EmbeddedService, Service
from potatoq.bin import base
from potatoq.exceptions import ImproperlyConfigured
from potatoq.worker import components, consumer
from tests.support.waiting import wait_until


@pytest.mark.parametrize("thread", [True, False])
def test_an_embedded_scheduler_sends_until_it_is_stopped(thread, make_project, sqlite_url):
    project = make_project(sqlite_url, "app.task(name='note', shared=False)(record)")
    project.app.conf.beat_schedule = {"often": {"task": "note", "schedule": 1, "args": [1]}}
    service = EmbeddedService(project.app, thread=thread)

    service.start()
    try:
        project.wait_until(lambda: project.app.broker.queues.depth("celery").ready)
    finally:
        service.stop()

    if thread:
        service.join()
    assert not service.is_alive()


def test_an_embedded_scheduler_treats_entries_as_workers_do(make_project, sqlite_url):
    project = make_project(sqlite_url, "", beat_schedule={"often": {"task": "note", "every": 1}})
    service = EmbeddedService(project.app, thread=True)

    service.start()
    try:
        sent = project.wait_until(project.app.schedules.last_runs)
    finally:
        service.stop()

    assert sent["often"].microsecond == 0


def test_a_service_keeps_its_claims_in_the_file_that_it_is_given(tmp_path):
    folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(tmp_path))
    with Celery(broker="filesystem://", broker_transport_options=folders, set_as_current=False) as app:
        app.conf.beat_schedule_filename = str(tmp_path / "default")
        service = EmbeddedService(app, thread=True, schedule_filename=str(tmp_path / "given"))
        service.start()
        try:
            wait_until(lambda: list(tmp_path.glob("*.sqlite3")))
        finally:
            service.stop()

    assert [path.name for path in tmp_path.glob("*.sqlite3")] == ["given.sqlite3"]


def test_stopping_a_service_that_failed_to_start_does_not_wait(memory_app):
    memory_app.conf.imports = ["no_such_module"]
    service = Service(memory_app)
    with pytest.raises(ImportError):
        service.start()

    stopping = threading.Thread(target=service.stop, args=(True,), daemon=True)
    stopping.start()
    stopping.join(10)

    assert not stopping.is_alive()


def test_a_step_may_require_the_workers_parts_as_classes():
    class Mine(bootsteps.Step):
        requires = (components.Timer, consumer.Tasks)

    assert [type(step) for step in bootsteps.make_steps([Mine], None, {})] == [Mine]


def test_a_task_with_its_own_strategy_is_refused(memory_app):
    memory_app.task(name="batched", Strategy="shop:in_batches", shared=False)(lambda: None)

    with pytest.raises(ImproperlyConfigured, match="'batched' has its own Strategy"):
        memory_app.WorkController(pool="solo")


def test_the_tree_of_settings_holds_each_once():
    assert dict(defaults.flatten(defaults.NAMESPACES)) == defaults.OPTIONS
    assert defaults.NAMESPACES["task"]["serializer"].default == "json"


def test_a_plugin_command_has_celerys_types_and_context(memory_app):
    @click.command(cls=base.CeleryCommand)
    @click.option("--level", type=base.LOG_LEVEL)
    @click.option("--args", type=base.JSON_ARRAY)
    @click.pass_obj
    def plugin(context, level, args):
        context.echo(f"{context.app.main} {level} {args} {context.OK}")

    def run(*words):
        return CliRunner().invoke(plugin, words, obj=base.CLIContext(memory_app, True, None))

    assert run("--level", "info", "--args", "[1]").output == "proj 20 [1] OK\n"
    assert run("--level", "loud").exit_code == 2
