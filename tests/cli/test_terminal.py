"""What a person sees in a terminal, and what their shell completes."""

import os
import pty
import subprocess
import sys

import pytest
from rich.console import Console

from potatoq.cli.output import make_table
from tests.support.monitoring import bury_next
from tests.support.servers import free_port

SOURCE = """
print("noise at import")
app.task(name="shop.report", shared=False)(lambda: None)
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("wor", "worker workers"),
        ("worker --relo", "--reload"),
        ("schedule p", "pause pantry"),
        ("schedule --j", "--json"),
        ("schedule pause ", "pantry"),
        ("call ", "shop.report"),
        ("inspect act", "active active_queues"),
        ("-A missing call ", ""),
    ],
)
def test_the_shell_completes_commands_flags_and_names_without_a_broker(make_project, typed, offered):
    entries = {"pantry": {"task": "shop.report", "schedule": 60}}
    project = make_project(f"redis://127.0.0.1:{free_port()}/0", SOURCE, beat_schedule=entries)
    line = f"potatoq {typed}" if "-A" in typed else f"potatoq -A {project.module_name} {typed}"
    asked = {"_POTATOQ_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    assert project.run(env=asked).stdout.split() == [f"plain,{word}" for word in offered.split()]


def test_a_narrow_table_wraps_its_prose_and_keeps_ids_whole():
    task_id, console = "89ac34a7-3e43-47ea-964b-6be182f95b94", Console(width=70)
    row = ["2030-01-31 09:00:00", task_id, "ConnectionError('the server refused the connection')"]
    with console.capture() as captured:
        console.print(make_table(["Fired", "Task id", "Reason"], [row], console.width))
    assert all(word in captured.get() for word in ("2030-01-31", "09:00:00", task_id, "connection')"))


def test_a_long_command_draws_a_bar_on_a_terminal_only(make_project, sqlite_url):
    project = make_project(sqlite_url, "")

    def retry(stderr):
        project.app.send_task("shop.report")
        bury_next(project.app)
        command = [sys.executable, "-m", "potatoq", "-b", sqlite_url, "dead", "retry", "--all"]
        environment = os.environ | {"TERM": "xterm"}
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, env=environment, timeout=90)
        assert done.stdout == b"Sent 1 dead letter again.\n"
        return done.stderr

    assert retry(subprocess.PIPE) == b""
    screen, terminal = pty.openpty()
    retry(terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as drawn:
        assert b"Sending" in drawn.read(4096)
