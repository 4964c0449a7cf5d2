import textwrap

import pytest

TASKS = """
import asyncio, signal, sys
from potatoq import signals
from potatoq.exceptions import Reject, SoftTimeLimitExceeded

@app.task(name="add")
def add(a, b):
    return a + b

@app.task(name="pid")
def pid():
    return os.getpid()

@app.task(name="nap", bind=True)
def nap(self, seconds):
    record("started", self.request.id)
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time.sleep(0.02)
    return "rested"

@app.task(name="gated", bind=True)
def gated(self):
    record("started", self.request.id)
    while not os.path.exists("open"):
        time.sleep(0.02)
    return "through"
"""


@pytest.fixture
def project_with(make_project, sqlite_url):
    """A project with the common tasks above, and then the test's own source."""

    def make(source="", broker=None, **settings):
        return make_project(broker or sqlite_url, TASKS + textwrap.dedent(source), **settings)

    return make
