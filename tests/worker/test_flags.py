import os
import signal

import pytest


def test_each_child_logs_to_a_file_of_its_own_if_the_name_asks_for_that(project_with):
    project = project_with()
    project.worker("-n", "w@h", "--logfile", "%n%I.log", wait=False)

    assert project.module.add.delay(1, 2).get(30) == 3

    assert "succeeded" in (project.folder / "w-1.log").read_text()
    assert "succeeded" not in (project.folder / "w.log").read_text()


def test_a_worker_that_cannot_be_set_up_says_why_before_it_detaches(project_with):
    refused = project_with().run("worker", "--detach", "--autoscale", "many")

    assert refused.returncode == 1
    assert "--autoscale takes MAX,MIN" in refused.stderr


def test_a_detached_worker_runs_tasks(project_with):
    project = project_with()
    assert project.run("worker", "-c", "1", "--detach", "--pidfile", "w.pid").returncode == 0
    try:
        assert project.module.add.delay(1, 2).get(30) == 3
    finally:
        os.kill(int((project.folder / "w.pid").read_text()), signal.SIGTERM)
    project.wait_until(lambda: not (project.folder / "w.pid").exists())


def test_sigusr1_shows_each_threads_stack(project_with):
    project = project_with()
    worker = project.worker("-P", "threads")
    project.module.gated.delay()
    project.wait_for_records(1)

    worker.popen.send_signal(signal.SIGUSR1)

    worker.wait_for_log(" in gated")
    assert worker.popen.poll() is None


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-I", "nowhere"], "Cannot include 'nowhere'"),
        (["-n", "%z"], "Unknown format %z"),
        (["stray"], "'stray' is not a setting"),
        (["--umask", "9x"], "'9x' is no mask"),
    ],
)
def test_a_mistyped_flag_is_named_without_a_traceback(project_with, arguments, complaint):
    refused = project_with().run("worker", *arguments)

    assert refused.returncode
    assert complaint in refused.stderr
    assert "Traceback" not in refused.stderr
