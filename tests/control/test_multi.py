import os
import shlex
import signal
from contextlib import suppress

import pytest
from click.testing import CliRunner

from potatoq.apps.multi import Cluster, Node
from potatoq.cli.main import potatoq
from potatoq.utils.nodenames import gethostname
from tests.control.support import TASKS, ask

HOST = gethostname()


def multi(words, before=""):
    return CliRunner().invoke(potatoq, ["--no-alias", *before.split(), "multi", *shlex.split(words)])


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("names 2", f"celery1@{HOST} celery2@{HOST}"),
        ("names 2 --range-prefix=w -n h.org", "w1@h.org w2@h.org"),
        ("names a -E b --hostname=x.y --prefix=p", "pa@x.y pb@x.y"),
        ("names a@%h b@x --loglevel INFO", f"a@{HOST} b@x"),
        ("expand %n-%h-%d-%I b@x.y", "b-b@x.y-x.y-%I"),
    ],
)
def test_names(words, printed):
    assert multi(words).stdout.split() == printed.split()


def test_options_go_to_the_workers_they_name():
    words = "show a b c -n h -c 3 -c:a,3 5 -Q:2-3 x,y -Ofair -b redis://:p%40@h"
    words += " --pidfile=%n.pid -f %n%I.log -- k=1"
    lines = [shlex.split(line)[1:] for line in multi(words, before="-A proj").stdout.splitlines()]
    start = "-m potatoq --no-alias -A proj -b redis://:p%40@h worker --detach"
    assert [sorted(line[:7]) for line in lines] == [sorted(start.split()[:7])] * 3
    assert [" ".join(line[7:]) for line in lines] == [
        "worker --detach -Ofair --pidfile=a.pid -f a%I.log -c 5 -n a@h -- k=1",
        "worker --detach -c 3 -Ofair --pidfile=b.pid -f b%I.log -Q x,y -n b@h -- k=1",
        "worker --detach -Ofair --pidfile=c.pid -f c%I.log -c 5 -Q x,y -n c@h -- k=1",
    ]
    assert "--pidfile=/var/run/celery/b.pid" in multi("get b@h a b -n h").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("begin a", "Invalid command: begin"),
        ("start", "Name the workers"),
        ("show 2 -c:3 1", "No node at index 3"),
        ("stop a -NOPE", "no signal NOPE"),
        ("show a --logfile=%z", "Unknown format %z"),
        ("get x a", "None of the workers"),
    ],
)
def test_mistakes_are_named(words, message):
    done = multi(words)
    assert done.exit_code
    assert message in done.stderr


def test_start_restart_and_stop(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    pidfile = project.folder / "run" / "a.pid"
    options = ("a@h", "-P", "solo", "--pidfile=run/%n.pid", "--logfile=log/%n%I.log")
    try:
        assert "> a@h: OK" in project.run("multi", "start", *options).stdout
        first = int(pidfile.read_text())
        again = project.run("multi", "start", *options)
        assert (again.returncode, "FAILED" in again.stdout) == (1, True)
        project.wait_until(lambda: ask(project.app, timeout=0.3).ping())

        assert f"a@h: TERM -> {first}" in project.run("multi", "restart", *options).stdout
        stats = project.wait_until(lambda: ask(project.app, timeout=0.3).stats())
        assert first != stats["a@h"]["pid"] == int(pidfile.read_text())

        assert project.run("multi", "stopwait", *options).returncode == 0
        assert not pidfile.exists()
        assert "a@h: DOWN" in multi(f"stop a@h -9 --pidfile={pidfile}").stdout
    finally:
        with suppress(OSError):
            os.kill(int(pidfile.read_text()), signal.SIGKILL)


def test_a_cluster_is_run_from_python(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    files = {"workdir": project.folder, "pidfile": "%n.pid", "logfile": "%n.log"}
    cluster = Cluster([Node.from_kwargs("one@h", A=project.module_name, pool="solo", **files)])
    try:
        assert cluster.start() == [0]
        project.wait_until(lambda: project.app.control.ping(["one@h"]))
        assert list(cluster.getpids()) == [cluster.find("one@h")]
        cluster.stopwait()
        assert not cluster[0].alive()
    finally:
        cluster.kill()
