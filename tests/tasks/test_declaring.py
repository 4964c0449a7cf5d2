import threading

import pytest
from pydantic import BaseModel

from potatoq import Celery, Task, shared_task
from potatoq.exceptions import DuplicateTaskNameWarning
from tests.support.apps import take_requests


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


def test_a_thread_waits_for_the_tasks_that_another_is_building(memory_app):
    building, looked = threading.Event(), threading.Event()

    class Slow(Task):
        def __init__(self):
            building.set()
            looked.wait(0.2)

    memory_app.task(print, name="slow", base=Slow)
    memory_app.task(len, name="later")
    thread = threading.Thread(target=memory_app.finalize)
    thread.start()
    assert building.wait(10)
    assert "later" in memory_app.tasks
    looked.set()
    thread.join()


class Order(BaseModel):
    count: int


def test_pydantic_passes_over_a_name_that_only_type_checkers_know(memory_app):
    @memory_app.task(bind=True, pydantic=True)
    def count(self: "OnlyWhenChecking", order: "Order | None"):  # noqa: F821
        return order.count

    assert count.apply(({"count": "3"},)).get() == 3
