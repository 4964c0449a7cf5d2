import threading
import uuid

import pytest

from potatoq import Celery
from tests.control.support import TASKS
from tests.support.project import Project
from tests.support.waiting import wait_until


@pytest.fixture
def app(memory_url):
    with Celery("proj", broker=memory_url, backend="cache+memory://", set_as_current=False) as app:
        yield app


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The app of a project whose worker, w@h, runs in this process."""
    folder = tmp_path_factory.mktemp("running") / "project"
    project = Project(folder, f"memory://{uuid.uuid4().hex}", TASKS, backend="cache+memory://")
    ready = threading.Event()
    worker = project.app.WorkController(
        hostname="w@h", pool="threads", concurrency=2, ready_callback=lambda *_: ready.set()
    )
    thread = threading.Thread(target=worker.start, daemon=True)
    thread.start()
    wait_until(ready.is_set)
    yield project.app
    worker.stop()
    thread.join()
    project.close()
