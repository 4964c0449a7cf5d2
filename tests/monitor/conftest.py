import pytest
from click.testing import CliRunner

from potatoq import Celery
from potatoq.cli.main import potatoq


@pytest.fixture
def app(sqlite_url):
    with Celery("proj", broker=sqlite_url, backend=sqlite_url, set_as_current=False) as app:
        yield app


@pytest.fixture
def command(app):
    """Runs `potatoq ...` in this process, and returns its exit status and all that it printed."""

    def invoke(*arguments, typed=""):
        done = CliRunner().invoke(potatoq, ["--no-alias", *arguments], typed, catch_exceptions=False, obj=app)
        return done.exit_code, done.output

    return invoke
