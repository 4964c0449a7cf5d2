import os
import subprocess
import sys
import textwrap
from urllib.parse import urlsplit

import pytest

from tests.support.project import Project

SETTINGS = """\
SECRET_KEY = "test"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {{"default": {database!r}}}
INSTALLED_APPS = ["shop"]
CELERY_WORKER_STATE_DIR = {state!r}
"""
MODELS = """\
from django.db import models

class Order(models.Model):
    note = models.TextField(default="")
"""
RECORD = """\
import json

def record(*values):
    with open({path!r}, "a") as file:
        file.write(json.dumps(values[0] if len(values) == 1 else values) + "\\n")
"""
CELERY_PY = """\
import os
from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
"""
MANAGE = """\
import os, sys
from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
execute_from_command_line(sys.argv)
"""


def postgres_database(url, **more):
    parts = urlsplit(url)
    login = {
        "USER": parts.username,
        "PASSWORD": parts.password or "",
        "HOST": parts.hostname,
        "PORT": parts.port,
    }
    return {"ENGINE": "django.db.backends.postgresql", "NAME": parts.path[1:], **login, **more}


class Site(Project):
    """A Django project with the app `shop`.

    With `celery_py` it is an unedited Celery project. Without, it has potatoq as an installed app.
    """

    def __init__(self, folder, tasks="", settings="", database=None, celery_py=False):
        self.folder, self.processes, self.module_name = folder, [], "mysite"
        self.celery_py = celery_py
        self._records = folder / "records.jsonl"
        database = database or {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "db.sqlite3")}
        own = "" if celery_py else "INSTALLED_APPS += ['potatoq.contrib.django']\n"
        common = SETTINGS.format(database=database, state=str(folder / "state"))
        self.write("records.jsonl", "")
        self.write("recording.py", RECORD.format(path=str(self._records)))
        self.write("manage.py", MANAGE)
        self.write("mysite/__init__.py", "from .celery import app as celery_app" if celery_py else "")
        self.write("mysite/settings.py", common + own + textwrap.dedent(settings))
        self.write("shop/__init__.py", "")
        self.write("shop/models.py", MODELS)
        self.write("shop/tasks.py", "from recording import record\n" + textwrap.dedent(tasks))
        if celery_py:
            self.write("mysite/celery.py", CELERY_PY)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def _command(self, arguments):
        if self.celery_py:
            return super()._command(arguments)
        return [sys.executable, "manage.py", "potatoq", *arguments]

    def execute(self, *command, env=None):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=150,
        )

    def manage(self, *arguments, check=True):
        prefix = [sys.executable, "-m", "potatoq", "run", "--"] if self.celery_py else []
        done = self.execute(*prefix, sys.executable, "manage.py", *arguments)
        assert done.returncode == 0 or not check, done.stdout + done.stderr + self.logs()
        return done

    def migrate(self):
        self.manage("migrate", "--run-syncdb")
        return self

    def shell(self, source):
        """Run code as the web process would, and return what it prints."""
        self.write("script.py", source)
        return self.manage("shell", "--no-imports", "-c", "import script").stdout.strip()


@pytest.fixture
def make_site(tmp_path):
    sites = []

    def make(*args, **options):
        sites.append(Site(tmp_path / f"site-{len(sites)}", *args, **options))
        return sites[-1]

    yield make
    for site in sites:
        site.close()
