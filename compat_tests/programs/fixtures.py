"""A project's test suite, on the pytest plugin and the testing helpers. It runs itself."""

import sys
import threading

import pytest
from celery import Task, current_app, shared_task, signature
from celery.contrib import pytest as plugin
from celery.contrib.testing import app as testing
from celery.contrib.testing.manager import Manager
from celery.contrib.testing.mocks import ContextMock, TaskMessage, TaskMessage1, task_message_from_sig
from celery.contrib.testing.worker import start_worker
from observing import error_of, see


@shared_task
def add(x, y):
    return x + y


class Counter(Task):
    name = "counter"

    def run(self):
        return 1


@pytest.fixture(scope="session")
def celery_config():
    return {"mine": 1, "broker_transport_options": {"polling_interval": 0.01}}


@pytest.fixture(scope="session")
def celery_parameters():
    return {"strict_typing": False}


@pytest.fixture(scope="session")
def celery_class_tasks():
    return [Counter()]


@pytest.mark.celery(other=2)
def test_the_app(celery_app):
    conf = celery_app.conf
    see(lambda: (celery_app.main, celery_app.strict_typing, conf.mine, conf.other, conf.broker_url))
    see(lambda: (conf.result_backend, conf.timezone, current_app.main, testing.DEFAULT_TEST_CONFIG))


def test_the_current_app(celery_app, depends_on_current_app):
    see(lambda: add.app is celery_app)


@pytest.mark.parametrize("factor", [2, 3])
def test_a_task_declared_in_the_test(celery_app, celery_worker, factor):
    @celery_app.task
    def multiply(x):
        return x * factor

    celery_worker.reload()
    see(lambda: (multiply.delay(4).get(timeout=30), add.delay(1, 2).get(timeout=30)))
    see(lambda: (celery_worker.app is celery_app, celery_worker.concurrency, celery_worker.hostname))


def test_tasks_may_wait_for_each_other(celery_app):
    @celery_app.task
    def outer():
        return add.delay(1, 2).get(timeout=30), threading.current_thread() is threading.main_thread()

    with start_worker(celery_app, pool="threads", concurrency=2, queues=["celery"]):
        manager = Manager(celery_app)
        result = outer.delay()
        manager.join(result, timeout=30)
        see(lambda: result.result)
        see(lambda: manager.assert_result_tasks_in_progress_or_completed([result]))
        see(lambda: error_of(manager.wait_for, {}.popitem, KeyError, max_retries=1, interval_start=0))


def test_the_trap(celery_app):
    with testing.setup_default_app(celery_app, use_trap=True):
        see(lambda: current_app.conf)
    see(lambda: current_app.main)


def test_mocks(celery_app):
    sig = signature("t", (1,), link=[signature("u")], app=celery_app)
    messages = (
        TaskMessage("t", args=(1,), a=2),
        TaskMessage1("t", a=2),
        task_message_from_sig(celery_app, sig),
    )
    see(lambda: [(each.headers, each.payload, each.content_type) for each in messages])
    with (mock := ContextMock()) as entered:
        see(lambda: entered is mock)


def test_the_sessions_worker(celery_session_app, celery_session_worker):
    see(
        lambda: (celery_session_app.tasks["counter"].delay().get(timeout=30), add.delay(2, 2).get(timeout=30))
    )


if __name__ == "__main__":
    sys.exit(pytest.main(["-qs", "-p", "no:cacheprovider", __file__], plugins=[plugin]))
