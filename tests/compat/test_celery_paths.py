"""Parts of Celery's API that no program in compat_tests can compare."""

import click
import pytest
from click.testing import CliRunner

from potatoq import bootsteps
from potatoq.app import defaults
from potatoq.beat import EmbeddedService
from potatoq.bin import base
from potatoq.exceptions import ImproperlyConfigured
from potatoq.worker import components, consumer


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
