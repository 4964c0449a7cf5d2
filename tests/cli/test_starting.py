import subprocess
import sys

import pytest


def potatoq(folder, *arguments):
    command = [sys.executable, "-m", "potatoq", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=90)


def write_app(path, rest="", arguments="broker='sqlite:///tasks.sqlite3'"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"from potatoq import Celery\napp = Celery('shop', {arguments})\n{rest}\n")


@pytest.mark.parametrize(
    "name", ["shop", "shop.celery", "shop.celery:app", "shop.celery.app", "shop/celery.py"]
)
def test_an_app_is_found_however_it_is_named(tmp_path, name):
    write_app(
        tmp_path / "shop/celery.py", "app.conf.beat_schedule = {'restock': {'task': 't', 'schedule': 60}}"
    )
    (tmp_path / "shop/__init__.py").touch()

    assert "restock" in potatoq(tmp_path, "schedule", "-A", name).stdout


ENTRY = "app.periodic('x', cron='0 25 * * *')(lambda: 1)"
MISTAKES = {
    "module": (["-A", "shpo", "worker"], "", "no module 'shpo'"),
    "attribute": (["-A", "shop:ap", "worker"], "", "has no 'ap'. Did you mean 'app'?"),
    "not an app": (["-A", "shop:Celery", "worker"], "", "not a potatoq app"),
    "scheme": (["-A", "shop", "-b", "reddis://:s3cret@localhost", "worker"], "", "Did you mean 'redis'?"),
    "zone": (["-A", "shop", "worker"], "app.conf.timezone = 'Europe/Berlim'", "Europe/Berlim"),
    "cron text": (["-A", "shop", "worker"], ENTRY, "hour"),
    "crontab": (["-A", "shop", "worker"], "from potatoq.schedules import crontab\ncrontab(hour=25)", "hour"),
    "pool": (["-A", "shop", "worker", "-P", "thraeds"], "", "Did you mean 'threads'?"),
    "autoscale": (["-A", "shop", "worker", "--autoscale", "many"], "", "MAX,MIN"),
    "concurrency": (["-A", "shop", "worker", "-c", "100000"], "", "1 to 1,000"),
    "log file": (["-A", "shop", "worker", "-f", "no/such/folder.log"], "", "no/such/folder.log"),
    "lacking setting": (["-A", "shop", "worker"], "app.conf.worker_agent = 'a'", "worker_agent"),
    "rate limit": (["-A", "shop", "worker"], "app.task(name='t', rate_limit='3/week')(lambda: 1)", "3/week"),
    "driver": (
        ["-A", "shop", "-b", "redis://localhost:1", "worker"],
        "import sys\nsys.modules['redis'] = sys.modules['hiredis'] = None",
        "[redis]",
    ),
}


@pytest.mark.parametrize(("arguments", "source", "complaint"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, arguments, source, complaint):
    write_app(tmp_path / "shop.py", source)

    outcome = potatoq(tmp_path, *arguments)

    assert outcome.returncode == 1
    (line,) = outcome.stderr.splitlines()
    assert complaint in line
    assert "s3cret" not in line


def test_an_error_in_the_projects_own_code_keeps_its_traceback(tmp_path):
    write_app(tmp_path / "shop.py", "import not_installed")

    assert 'shop.py", line 3' in potatoq(tmp_path, "-A", "shop", "worker").stderr


def test_a_failed_configure_handler_stops_the_worker(tmp_path):
    write_app(tmp_path / "shop.py", "app.on_after_configure.connect(lambda **_: 1 / 0, weak=False)")

    outcome = potatoq(tmp_path, "-A", "shop", "worker")

    assert outcome.returncode == 1
    assert "ZeroDivisionError" in outcome.stderr.splitlines()[-1]


def test_several_workers_that_start_at_once_on_an_empty_broker_all_come_up(make_project, broker_url):
    project = make_project(broker_url, "")
    workers = [project.worker(wait=False) for _ in range(3)]

    for worker in workers:
        assert "Traceback" not in worker.wait_for_log(" ready.").log()


def test_importing_potatoq_loads_nothing_heavy():
    heavy = {"asyncio", "click", "dateutil", "django", "kombu", "psycopg", "redis", "rich"}
    program = "import sys; from potatoq import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert heavy.isdisjoint(loaded.stdout.split())


def test_the_help_does_not_load_the_app():
    program = "import sys, potatoq.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert "potatoq.app" not in loaded.stdout.split()


def test_sending_to_plain_redis_does_not_load_redis_py(redis_url):
    program = f"import sys, potatoq; potatoq.Celery(broker={redis_url!r}).send_task('t'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert {"redis", "kombu"}.isdisjoint(loaded.stdout.split())
