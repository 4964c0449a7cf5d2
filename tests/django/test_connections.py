import pytest

from tests.support.django_site import postgres_database
from tests.support.postgres import sql

QUERYING = """
    import os
    from asgiref.sync import sync_to_async
    from celery import shared_task
    from django.db import connection

    def server_pid():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            return cursor.fetchone()[0]

    @shared_task
    def query():
        record("task", os.getpid(), server_pid())

    @shared_task
    async def query_from_coroutine():
        record("coroutine", os.getpid(), await sync_to_async(server_pid)())
"""


def test_children_never_share_the_connections_that_the_parent_opened(make_site, postgres_url):
    site = make_site(
        QUERYING
        + """
    import time
    from celery import current_app, signals
    from django.db import transaction

    @shared_task
    def slow_query():
        query()
        time.sleep(0.02)

    @signals.worker_init.connect
    def open_connections(**kwargs):
        current_app.broker.now()
        signals.worker_before_create_process.connect(in_parent)  # after potatoq's own receiver

    def in_parent(**kwargs):
        record("parent", os.getpid(), server_pid())

    @signals.worker_shutdown.connect
    def at_end(**kwargs):
        record("end", os.getpid(), server_pid())
    """,
        database=postgres_database(postgres_url, CONN_MAX_AGE=None),
    )
    worker = site.worker("-c", "4")
    site.shell("from shop.tasks import slow_query\nfor _ in range(200): slow_query.delay()")
    site.wait_until(lambda: sum(kind == "task" for kind, *_ in site.records()) == 200)
    assert worker.stop() == 0

    users = {}
    for _, process, server in site.records():
        users.setdefault(server, set()).add(process)
    assert all(len(processes) == 1 for processes in users.values())
    assert len({process for kind, process, _ in site.records() if kind == "task"}) > 1
    *_, before, after = [each for each in site.records() if each[0] != "task"]
    assert after == ["end", *before[1:]]


@pytest.mark.parametrize("max_age", [0, None])
def test_tasks_and_schedules_carry_on_after_the_database_restarts(make_site, postgres_server, max_age):
    site = make_site(
        QUERYING
        + """
    from celery.schedules import schedule

    class AsksTheDatabase(schedule):
        def is_due(self, last_run_at):
            server_pid()
            return super().is_due(last_run_at)

    @shared_task
    def beat(name):
        record(name)

    from celery import current_app
    current_app.conf.beat_schedule = {
        "plain": {"task": beat.name, "schedule": 0.5, "args": ["plain"]},
        "own": {"task": beat.name, "schedule": AsksTheDatabase(0.5), "args": ["own"]},
    }
    """,
        database=postgres_database(postgres_server.url, CONN_MAX_AGE=max_age),
    )
    site.worker()
    both = """
        from shop.tasks import query, query_from_coroutine
        print(*(task.delay().get(timeout=60) for task in (query, query_from_coroutine)))
    """
    assert site.shell(both) == "None None"
    postgres_server.kill()
    postgres_server.start()
    seen = len(site.records())
    assert site.shell(both) == "None None"
    site.wait_until(lambda: min(map(site.records()[seen:].count, ("plain", "own"))) >= 2)


def test_an_idle_worker_holds_no_django_connection(make_site, postgres_url, sqlite_url):
    site = make_site(QUERYING, f"CELERY_BROKER_URL = {sqlite_url!r}", postgres_database(postgres_url))
    site.worker("-P", "threads")
    site.shell("from shop.tasks import *\nquery.delay(), query_from_coroutine.delay()")
    pids = [server for *_, server in site.wait_for_records(2)]
    site.wait_until(
        lambda: not sql(postgres_url, "SELECT 1 FROM pg_stat_activity WHERE pid = ANY(%s)", [pids])
    )
