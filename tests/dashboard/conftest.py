import pytest
from werkzeug.test import Client

from potatoq import Celery
from potatoq.dashboard import Dashboard
from potatoq.schedules import crontab


@pytest.fixture
def app(sqlite_url):
    with Celery("proj", broker=sqlite_url, backend=sqlite_url, set_as_current=False) as app:
        app.task(lambda *args, **kwargs: None, name="report", shared=False)
        app.conf.beat_schedule = {"nightly": {"task": "report", "schedule": crontab(minute=15, hour=4)}}
        yield app


class Visitor(Client):
    def submit(self, path, **fields):
        """Posts as a form of the dashboard's own would."""
        self.get("/queues")
        return self.post(
            path, data={"csrf": self.get_cookie("potatoq_csrf").value, **fields}, follow_redirects=True
        )


@pytest.fixture
def visit(app):
    def make(**options):
        return Visitor(Dashboard(app, **options))

    return make


@pytest.fixture
def visitor(visit):
    return visit(authorize=lambda environ: "ada")
