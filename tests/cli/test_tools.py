import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from potatoq.bin.logtool import logtool
from potatoq.bin.upgrade import upgrade

SOURCE = """
from potatoq import bootsteps

@app.task(name="divide")
def divide(a, b):
    record(a)
    return a / b

@app.task(name="stall")
def stall():
    record("stalled")
    time.sleep(600)

class Cache(bootsteps.Step): pass
class Warm(bootsteps.Step): requires = [Cache]
app.steps["worker"].add(Warm)
"""


def edges(dot):
    return set(re.findall(r'"([^"]*)" -> "([^"]*)"', dot))


def test_a_workers_log_and_shape_are_reported(make_project, sqlite_url):
    project = make_project(sqlite_url, SOURCE, backend=None)
    project.worker("-n", "w@h")
    project.module.divide.delay(1, 1)
    failed = project.module.divide.delay(1, 0)
    stalled = project.module.stall.delay()
    project.wait_for_records(3)

    def read(verb):
        return CliRunner().invoke(logtool, [verb, str(project.folder / "process-0.log")]).output

    assert read("stats") == "received: 3\nsucceeded: 1\nraised: 1\nretry: 0\n  divide: 2\n  stall: 1\n"
    assert re.fullmatch(rf".*divide\[{failed.id}\] raised unexpected: ZeroDivisionError.*\n", read("errors"))
    assert read("traces").endswith("ZeroDivisionError: division by zero\n")
    assert read("incomplete") == f"Did not complete: {stalled.id}\n"
    assert "w@h ready." in read("debug") and "divide[" not in read("debug")
    project.wait_until(lambda: edges(project.run("graph", "workers").stdout) == {("w@h (1)", sqlite_url)})


def test_graphs_are_drawn_with_no_worker(make_project, memory_url):
    project = make_project(memory_url, SOURCE, backend=None)
    cache, warm = (f"{project.module_name}.{name}" for name in ("Cache", "Warm"))

    described = project.run("graph", "workers", "nodes:a,b", "threads:4", "broker:redis://:secret@one")

    assert edges(project.run("graph", "bootsteps").stdout) == {(warm, cache), (cache, "worker")}
    assert edges(described.stdout) == {("a (4)", "redis://:**@one"), ("b", "redis://:**@one")}


OLD = (
    '\ufeffBROKER_URL = env("BROKER_URL")\r\nX = ["é", BROKER_URL]; CELERYD_CONCURRENCY = 3  # BROKER_URL\r\n'
)


@pytest.mark.parametrize(
    ("flags", "url", "concurrency"),
    [
        ([], "broker_url", "worker_concurrency"),
        (["--django"], "CELERY_BROKER_URL", "CELERY_WORKER_CONCURRENCY"),
    ],
)
def test_old_settings_are_renamed_and_nothing_else(flags, url, concurrency, tmp_path):
    (path := tmp_path / "settings.py").write_bytes(OLD.encode())

    for _ in range(2):
        assert CliRunner().invoke(upgrade, ["settings", *flags, str(path)]).exit_code == 0

    new = f'\ufeff{url} = env("BROKER_URL")\r\nX = ["é", {url}]; {concurrency} = 3  # BROKER_URL\r\n'
    assert (path.read_bytes().decode(), (tmp_path / "settings.py.orig").read_bytes().decode()) == (new, OLD)


@pytest.mark.parametrize(
    ("text", "words"), [("BROKER_URL = broker_url = 1", "both"), ("BROKER_URL =", "not Python")]
)
def test_a_file_that_cannot_be_renamed_is_left_alone(text, words, tmp_path):
    (path := tmp_path / "settings.py").write_text(text)

    refused = CliRunner().invoke(upgrade, ["settings", str(path)])

    assert (refused.exit_code, words in refused.output, path.read_text()) == (1, True, text)


@pytest.mark.parametrize("kind", ["amqp", "redis"])
def test_the_amqp_shell_declares_sends_and_reads(kind, request):
    session = """
        exchange.declare e direct no yes
        queue.declare q no yes
        queue.bind q e k
        no.such command
        basic.publish 'hello there' e k
        queue.declare q yes
        basic.get q yes
        basic.get q
        queue.declare absent yes
        queue.purge q
        queue.delete q
    """
    command = [sys.executable, "-m", "potatoq", "-b", request.getfixturevalue(f"{kind}_url"), "amqp"]

    done = subprocess.run(command, input=session, capture_output=True, text=True, timeout=60)

    assert (done.stdout.count("OK\n"), done.stderr.count("Error:")) == (9, 2), done.stdout + done.stderr
    assert "hello there" in done.stdout and "No messages in queue." in done.stdout


def test_sphinx_documents_tasks(tmp_path):
    (tmp_path / "conf.py").write_text(
        "import sys; sys.path.insert(0, '.')\nextensions = ['potatoq.contrib.sphinx']\n"
    )
    (tmp_path / "index.rst").write_text(
        ".. automodule:: shop\n   :members:\n\n"
        ".. autotask:: shop.ship\n   :no-index:\n\nSee :task:`shop.add`.\n"
    )
    (tmp_path / "shop.py").write_text(
        "from potatoq import Celery, shared_task\n"
        "@Celery().task\ndef add(x, y=1):\n    'Adds.'\n"
        "@shared_task(bind=True)\ndef ship(self, order):\n    'Ships.'\n"
    )

    subprocess.run(
        [sys.executable, "-m", "sphinx", "-qW", "-b", "text", ".", "out"], cwd=tmp_path, check=True
    )

    page = " ".join((tmp_path / "out" / "index.txt").read_text().split())
    ship = "(task)shop.ship(order) Ships."
    assert page == f'(task)shop.add(x, y=1) Adds. {ship} {ship} See "shop.add()".'
