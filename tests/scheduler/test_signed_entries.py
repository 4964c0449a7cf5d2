"""With signed messages, a scheduler sends only the calls that its own code or a trusted store declares."""

import pytest

from potatoq import Celery
from tests.security.test_signing import SIGNED, issue

SOURCE = """
@app.task(name="note", shared=False)
def note(text="declared"):
    record(text)
"""


@pytest.fixture
def keys(tmp_path):
    return issue(tmp_path / "keys", "a")


def test_an_entry_that_only_a_follower_declares_is_sent(make_project, sqlite_url, keys):
    leader = make_project(sqlite_url, SOURCE + SIGNED, **keys)
    leader.worker("-P", "solo", "-Q", "other")
    leader.wait_until(lambda: leader.app.schedules.listing().schedulers)
    entries = {"e": {"task": "note", "schedule": 1}}
    follower = make_project(sqlite_url, SOURCE + SIGNED, beat_schedule=entries, **keys)
    follower.worker("-P", "solo")

    assert set(follower.wait_for_records(2)) == {"declared"}


def test_trusting_another_store_does_not_mean_trusting_the_broker(make_project, sqlite_url, tmp_path, keys):
    trusted = f"sqlite:///{tmp_path}/trusted.sqlite3"
    project = make_project(sqlite_url, SOURCE + SIGNED, beat_store_url=trusted, **keys)
    project.worker("-P", "solo")
    for store, text in (None, "in the broker"), (trusted, "in the store"):
        with Celery("proj", broker=sqlite_url, beat_store_url=store, set_as_current=False) as app:
            app.task(name="note", shared=False)(lambda text: None)
            app.schedules.add(text, "note", every=1, args=[text])

    assert set(project.wait_for_records(4)) == {"in the store"}
