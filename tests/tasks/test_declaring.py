import threading
from datetime import timedelta

import pytest

from potatoq import Celery, Task, shared_task
from potatoq.exceptions import DuplicateTaskNameWarning
from tests.support.apps import take_requests


def test_a_name_may_come_first_with_attempts_timeout_and_backoff(memory_app):
    waits = []

    class Watched(Task):
        def retry(self, **options):
            waits.append(options["countdown"])
            return super().retry(**options)

    @memory_app.task("mail.send", max_attempts=3, timeout=timedelta(minutes=1), backoff=2, base=Watched)
    def send():
        raise KeyError

    assert send.apply().state == "FAILURE"
    assert waits[:2] == [2, 4]
    assert (send.name, send.max_retries, send.soft_time_limit, send.time_limit) == ("mail.send", 2, 60, 65)


@pytest.mark.parametrize(
    "option", [{"max_attempts": 0}, {"max_attempts": "3"}, {"timeout": 0}, {"backoff": "2"}]
)
def test_a_bad_option_names_the_task(memory_app, option):
    with pytest.raises(ValueError, match=f"'mail.send': {next(iter(option))}"):
        memory_app.task("mail.send", **option)


def test_the_same_words_are_plain_attributes_on_celerys_form(memory_app):
    task = memory_app.task(lambda: None, timeout="soon", ignore_results=True)
    assert (task.timeout, task.ignore_results, task.soft_time_limit) == ("soon", True, None)


def test_a_clash_of_names_warns_at_the_projects_line(memory_app):
    memory_app.task(print, name="same", lazy=False)
    with pytest.warns(DuplicateTaskNameWarning, match="builtins.print, and now builtins.len") as caught:
        memory_app.task(len, name="same", lazy=False)
    assert caught[0].filename == __file__


def test_threads_that_race_to_a_tasks_first_use_share_one_task(memory_app):
    task = memory_app.task(lambda: None, name="raced")
    threads = [threading.Thread(target=lambda: task.delay()) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert memory_app.tasks["raced"] is task
    assert len({request.id for request in take_requests(memory_app)}) == 8


def test_a_shared_task_reaches_an_app_that_is_already_finalized(memory_app):
    memory_app.finalize()

    @shared_task
    def late():
        return 1

    assert late.apply().get() == 1
    assert late.name in Celery("proj", set_as_current=False).tasks


def test_run_and_header_may_be_replaced(memory_app):
    class WithRequest(Task):
        def __new__(cls):
            task = super().__new__(cls)
            task.__header__ = lambda name: None
            run = task.run
            task.run = lambda name: run("request", name)
            return task

    task = memory_app.task(lambda request, name: (request, name), name="t", base=WithRequest)
    assert task.apply(("a",)).get() == ("request", "a")
    task.delay("a")
    with pytest.raises(TypeError):
        task.delay("request", "a")


def test_delay_and_retry_go_through_an_override_that_defers(memory_app):
    deferred = []

    class OnCommit(Task):
        def apply_async(
            self,
            args=None,
            kwargs=None,
            task_id=None,
            producer=None,
            link=None,
            link_error=None,
            shadow=None,
            **options,
        ):
            positional = args, kwargs, task_id, producer, link, link_error, shadow
            deferred.append(lambda: Task.apply_async(self, *positional, **options))

    task = memory_app.task(lambda x: None, name="t", base=OnCommit)
    assert task.delay(1) is None
    assert task.delay_many([(2,)]) == [None]
    task.push_request(id="i", args=[3], kwargs={}, called_directly=False)
    task.retry(throw=False)
    task.pop_request()
    assert take_requests(memory_app) == []
    for send in deferred:
        send()
    assert sorted((each.args, each.retries) for each in take_requests(memory_app)) == [
        ([1], 0),
        ([2], 0),
        ([3], 1),
    ]


def test_a_retry_under_a_custom_call_has_the_senders_arguments(memory_app):
    class AddsSession(Task):
        def __call__(self, *args):
            return super().__call__("session", *args)

    @memory_app.task(bind=True, base=AddsSession, typing=False)
    def second_try(self, session, x):
        return (session, x) if self.request.retries else self.retry()

    assert second_try.apply((1,)).get() == ("session", 1)


def test_a_retry_that_is_returned_runs_again_eagerly(memory_app):
    task = memory_app.task(lambda self: self.request.retries or self.retry(throw=False), name="t", bind=True)
    assert task.apply().get() == 1
