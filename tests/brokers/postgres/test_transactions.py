import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from potatoq import Celery, group
from potatoq.exceptions import ImproperlyConfigured
from tests.support.brokers import leftovers
from tests.support.postgres import SERVER_URL


@pytest.fixture
def task(bench):
    with Celery(broker=bench.url, task_default_queue="q", set_as_current=False) as app:
        yield app.task(lambda value: value, name="echo", shared=False)


@pytest.fixture
def database(shared_postgres_database):
    return shared_postgres_database


def queued(bench):
    return [args[0] for args, _, _ in leftovers(bench.consumer())]


@pytest.fixture(params=["psycopg", "SQLAlchemy connection", "SQLAlchemy session"])
def connection(request, database):
    engine = sqlalchemy.create_engine(database.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
    connect = {
        "psycopg": lambda: psycopg.connect(database, row_factory=psycopg.rows.dict_row),
        "SQLAlchemy connection": engine.connect,
        "SQLAlchemy session": lambda: Session(engine),
    }
    with contextlib.closing(connect[request.param]()) as connection:
        yield connection


def test_a_task_exists_only_if_the_transaction_commits(bench, task, connection):
    task.apply_async(["rolled back"], connection=connection)
    connection.rollback()
    task.apply_async(["100% :committed"], connection=connection)
    assert bench.broker.queues.depth("q").ready == 0
    connection.commit()
    assert queued(bench) == ["100% :committed"]


def test_the_commit_wakes_a_waiting_consumer(bench, task, database):
    with ThreadPoolExecutor() as pool, psycopg.connect(database) as connection:
        task.apply_async([1], connection=connection)
        waiting = pool.submit(bench.consumer().wait, 120)
        task.apply_async([2], connection=connection)
        connection.commit()
        waiting.result(timeout=30)


def test_an_open_transaction_holds_up_nobody(bench, task, database):
    with psycopg.connect(database) as connection:
        task.apply_async(["slow"], connection=connection)
        task.delay("quick")
        assert queued(bench) == ["quick"]


def test_a_group_is_enqueued_whole_in_the_transaction(bench, task, database):
    with psycopg.connect(database) as connection:
        for finish, numbers in (connection.rollback, [1, 2]), (connection.commit, [3, 4]):
            group(task.s(number) for number in numbers).apply_async(connection=connection)
            finish()
    assert queued(bench) == [3, 4]


def test_an_async_session_enqueues_through_run_sync(bench, task, database):
    async def main():
        engine = create_async_engine(database.replace("://", "+psycopg://"), poolclass=sqlalchemy.NullPool)
        async with AsyncSession(engine) as session, session.begin():
            with pytest.raises(TypeError, match="run_sync"):
                task.apply_async([1], connection=session)
            await session.run_sync(lambda sync: task.apply_async([2], connection=sync))

    asyncio.run(main())
    assert queued(bench) == [2]


def test_django_savepoints_take_their_tasks_with_them(bench, database):
    url = urlsplit(database)
    login = {"NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port, "USER": url.username}
    login |= {"ENGINE": "django.db.backends.postgresql", "PASSWORD": url.password or ""}
    program = f"""
        from django.conf import settings
        from django.db import connection, transaction
        from potatoq import Celery

        settings.configure(DATABASES={{"default": {login!r}}})
        app = Celery(broker={bench.url!r}, task_default_queue="q")
        with transaction.atomic():
            app.send_task("echo", ["kept"], connection=connection)
            with transaction.atomic():
                app.send_task("echo", ["undone"], connection=connection)
                transaction.set_rollback(True)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)
    assert queued(bench) == ["kept"]


def test_a_connection_to_another_database_is_refused(bench, task):
    with (
        psycopg.connect(SERVER_URL) as elsewhere,
        pytest.raises(psycopg.Error, match="the broker's database"),
    ):
        task.apply_async([1], connection=elsewhere)
    with contextlib.closing(sqlite3.connect(":memory:")) as other, pytest.raises(TypeError, match="sqlite3"):
        task.apply_async([1], connection=other)
    assert queued(bench) == []


def test_another_databases_broker_never_gets_the_task(bench, task, postgres_url):
    twin = bench.open(f"{postgres_url}?schema={bench.broker.database.schema_name}")
    twin.database.migrate()
    with psycopg.connect(postgres_url) as elsewhere, pytest.raises(ImproperlyConfigured, match="database"):
        task.apply_async([1], connection=elsewhere)
    assert twin.queues.depth("q").ready == 0
