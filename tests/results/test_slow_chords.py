"""Chords that outlast their members' results, and chords that can never finish."""

import time

import pytest

from potatoq import chain, chord, group
from potatoq.contrib.testing.worker import start_worker
from potatoq.core.run.request import Context
from potatoq.exceptions import ChordError
from tests.results.conftest import COUNTING, POLLING
from tests.support.apps import take_requests
from tests.support.waiting import wait_until

STORES = [*COUNTING, *POLLING, "memcached"]


@pytest.fixture
def build(make_app, store_url, tmp_path):
    def app_on(kind, **settings):
        settings.setdefault("result_chord_retry_interval", 0.1)
        state = str(tmp_path / "state")
        app = make_app(store_url(kind), worker_state_dir=state, worker_hijack_root_logger=False, **settings)
        app.bodies, app.errors = [], []

        @app.task(name="step", bind=True, shared=False)
        def step(self, *given, value=None, sleep=0, retry_in=0):
            if retry_in and not self.request.retries:
                raise self.retry(countdown=retry_in)
            time.sleep(sleep)
            return given[0] if value is None else value

        app.task(lambda values: app.bodies.append(values), name="body", shared=False)
        app.task(lambda request, exc, tb: app.errors.append(exc), name="errback", shared=False)
        app.step, app.body = step.s, app.signature("body").on_error(app.signature("errback"))
        return app

    return app_on


def clean_until(app, condition):
    """Workers clean up every few minutes."""
    wait_until(lambda: app.backend.cleanup() or time.sleep(0.05) or condition(), 30)


@pytest.mark.parametrize("kind", STORES)
def test_a_chord_outlasts_the_results_of_its_members(build, kind):
    app = build(kind, result_expires=0.3)
    step = app.step
    slow = {
        "delayed": step(value="delayed").set(countdown=1.5),
        "retrying": step(value="retrying", retry_in=1.5),
        "running": step(value="running", sleep=1.5),
        "queued": step(value="queued").set(queue="backlog"),
        "nested": chord([step(value=1), step(value=2).set(countdown=1.5)], step(value="nested")),
    }
    options = {"loglevel": "critical", "perform_ping_check": False}  # a ping's result would expire too soon
    with start_worker(app, pool="threads", concurrency=3, queues=["celery"], **options):
        sent = [
            chord([chain(step(value=1), group(step(), step(value=2))), member], app.body).delay()
            for member in slow.values()
        ]
        clean_until(app, lambda: len(app.bodies) == len(slow) - 1)
        first = sent[3].parent[0][0].id
        clean_until(app, lambda: not app.AsyncResult(first).exists())
    with start_worker(app, queues=["celery", "backlog"], **options):
        clean_until(app, lambda: len(app.bodies) == len(slow))
    assert (sorted(app.bodies), app.errors) == ([[[1, 2], name] for name in sorted(slow)], [])


@pytest.mark.parametrize("kind", [*COUNTING, "db+sqlite", "memcached"])
def test_a_chord_waits_for_members_that_are_due_later_and_fails_when_none_comes(build, kind):
    app = build(kind, result_chord_expires=1)
    step = app.step
    late = step(value=2).set(countdown=1.8)
    waited_for = [
        late,
        step(value=2, retry_in=1.8),
        step(value=1) | late | step(),
        chord([late], step(value=2)),
    ]
    with start_worker(app, loglevel="critical", queues=["celery"]):
        for member in waited_for:
            chord([step(value=1), member], app.body).delay()
        purged = chord([step(value=1), step(value=2).set(queue="purged")], app.body).delay()
        clean_until(app, lambda: len(app.bodies) + len(app.errors) == len(waited_for) + 1)
    assert app.bodies == [[1, 2]] * len(waited_for)
    with pytest.raises(ChordError, match=r"gave up.*result_chord_expires"):
        purged.get(timeout=30)

    [straggler] = take_requests(app, "purged")
    app.backend.mark_as_done(straggler.id, 2, straggler)
    app.backend.cleanup()
    assert ([type(error) for error in app.errors], take_requests(app)) == ([ChordError], [])


def test_a_polled_chord_that_runs_out_of_retries_fails(build):
    app = build("file")
    with start_worker(app, loglevel="critical", queues=["celery"]):
        result = chord([app.step(value=1).set(queue="other")], app.body).apply_async(max_retries=0)
        with pytest.raises(ChordError, match="MaxRetriesExceededError"):
            result.get(timeout=30)
    assert len(app.errors) == 1


def test_a_polled_chord_leaves_only_results(build, tmp_path):
    app = build("file")
    with start_worker(app, loglevel="critical", perform_ping_check=False):
        result = chord([app.step(value=1).set(countdown=0.1)], app.body).delay()
        result.get(timeout=30)
    left = {path.name.removeprefix("celery-task-meta-") for path in tmp_path.glob("celery-*")}
    assert left == {result.id, result.parent[0].id}


@pytest.mark.parametrize("loss", ["sqlite", "postgres", "redis: Celery's keys", "redis: everything"])
def test_a_chord_whose_progress_the_store_has_lost_fails_once(build, loss):
    app = build(loss.partition(":")[0], result_chord_expires=0.2 if "everything" in loss else None)
    result = chord([app.step(value=n) for n in range(3)], app.body).delay()
    first, *others = take_requests(app)
    app.backend.mark_as_done(first.id, 0, first)
    if "redis" in loss:
        client = app.backend.client
        client.delete(*client.keys("*" if "everything" in loss else "*.[djs]"))
    else:
        app.backend.database.run("DELETE FROM potatoq.chords")
    for member in others:
        app.backend.mark_as_done(member.id, 0, member)
    clean_until(app, result.ready)
    assert (result.state, [type(error) for error in app.errors]) == ("FAILURE", [ChordError])
    assert take_requests(app) == []


def test_on_redis_a_size_that_comes_just_after_a_count_does_not_complete_the_chord(build, monkeypatch):
    app = build("redis")
    count = app.backend.chord_counter.count

    def count_then_size(*args):
        counted = count(*args)
        app.backend.client.set("celery-taskset-meta-g.s", 2)
        return counted

    monkeypatch.setattr(app.backend.chord_counter, "count", count_then_size)
    app.backend.mark_as_done("m", 1, Context(id="m", group="g", group_index=0, chord=dict(app.body)))
    assert (take_requests(app), app.errors) == ([], [])


def test_on_redis_a_chord_may_get_its_size_after_its_first_members(build):
    app = build("redis", result_chord_expires=0.2)
    first, second = (Context(id=f"m{n}", group="g", group_index=n, chord=dict(app.body)) for n in (0, 1))
    app.backend.mark_as_done(first.id, 1, first)
    app.backend.client.set("celery-taskset-meta-g.s", 2)  # as Celery's sender does
    time.sleep(0.25)
    app.backend.cleanup()
    app.backend.mark_as_done(second.id, 2, second)
    assert ([request.args for request in take_requests(app)], app.errors) == ([[[1, 2]]], [])
    assert all(app.backend.client.ttl(key) > 0 for key in app.backend.client.keys("*"))


def test_a_record_in_a_format_that_the_app_refuses_calls_no_errback(build):
    app = build("sqlite", result_chord_expires=0.01, task_serializer="pickle")
    chord([app.step(value=1)], app.body).delay()
    wait_until(app.backend.chord_counter.overdue)
    app.backend.cleanup()
    assert app.errors == []


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_cleanup_removes_a_chord_that_nobody_failed(build, monkeypatch, kind):
    monkeypatch.setattr("potatoq.core.storage.sql.results.chords.GRACE_SECONDS", 0)
    backend = build(kind, result_chord_expires=0.05).backend
    backend.chord_counter.begin("g", b"another app's")
    backend.set_chord_size("g", 2)
    backend.chord_counter.count("g", "a:0", 0, b"part")
    wait_until(lambda: backend.cleanup() or not backend.database.run("SELECT id FROM potatoq.chords"))
    assert backend.database.run("SELECT chord FROM potatoq.chord_parts") == []


@pytest.mark.parametrize("kind", ["redis", "sqlite", "postgres"])
def test_a_chord_that_was_begun_without_a_record_finishes(build, kind):
    """As release 0.1.0 left it: a size, one part, and the header's shape as a saved group."""
    app = build(kind)
    backend, part = app.backend, b'[1, "a", "SUCCESS", 1]'
    app.GroupResult("g", [app.GroupResult("inner", [app.AsyncResult("a")]), app.AsyncResult("b")]).save()
    if kind == "redis":
        backend.client.set("celery-taskset-meta-g.s", 2, ex=60)
        backend.client.sadd("celery-taskset-meta-g.d", "a:0")
        backend.client.zadd("celery-taskset-meta-g.j", {part: 0})
    else:
        backend.database.run("INSERT INTO potatoq.chords VALUES ('g', potatoq.now() + 60, 2, 0, 1, NULL, 0)")
        backend.database.run("INSERT INTO potatoq.chord_parts VALUES ('g', 'a:0', 0, :part)", {"part": part})
    app.backend.cleanup()
    backend.mark_as_done("b", 2, Context(id="b", group="g", group_index=1, chord=dict(app.body)))
    assert [request.args for request in take_requests(app)] == [[[[1], 2]]]


@pytest.mark.parametrize("backend", ["django-db", "django-cache"])
def test_a_chord_outlasts_its_results_in_django_celery_results(make_site, backend):
    tasks = """
        from celery import shared_task

        @shared_task
        def same(value):
            return value
    """
    settings = f"""
        INSTALLED_APPS += ["django_celery_results"]
        CELERY_RESULT_BACKEND, CELERY_RESULT_EXPIRES = {backend!r}, 1
        files = "django.core.cache.backends.filebased.FileBasedCache"
        CACHES = {{"default": {{"BACKEND": files, "LOCATION": "cache"}}}}
    """
    site = make_site(tasks, settings).migrate()
    site.worker()
    printed = site.shell("""
        import time
        from celery import chord, current_app
        from shop.tasks import same

        result = chord([same.s(1), same.s(2).set(countdown=3)], same.s())()
        (lone := same.delay(0)).get(timeout=30)
        time.sleep(1.2)
        current_app.backend.cleanup()
        print(current_app.AsyncResult(lone.id).state, result.get(timeout=30, interval=0.05))
    """)
    assert printed == "PENDING [1, 2]"


@pytest.mark.parametrize("kind", ["db+sqlite", "db+postgres"])
def test_a_table_keeps_no_row_for_ever(build, monkeypatch, kind):
    monkeypatch.setattr("potatoq.core.workflow.polled.GRACE_SECONDS", 0)
    app = build(kind, result_expires=0.05, result_chord_expires=1)
    backend, table = app.backend, app.backend.tables.tasks
    backend.mark_as_started("stuck")
    assert app.AsyncResult("stuck").date_done is None
    backend.mark_as_done("member", 1, Context(id="member", group="g", chord=dict(app.body)))
    backend.hold_chord("g", 0.1)

    def rows():
        with backend.tables.transaction() as connection:
            return len(connection.execute(table.select()).all())

    with backend.tables.transaction() as connection:
        connection.execute(table.insert().values(task_id="undated", status="STARTED"))
    assert rows() == 5
    clean_until(app, lambda: rows() == 0)
