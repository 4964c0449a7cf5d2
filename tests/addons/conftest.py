import subprocess
import sys
import textwrap

import pytest

from tests.support.django_site import make_site  # noqa: F401


@pytest.fixture
def as_web_process():
    """Run code with the alias on and a project's names in scope, and return what it prints."""

    def run(project, source):
        script = f"from {project.module_name} import *\n{textwrap.dedent(source)}"
        command = [sys.executable, "-m", "potatoq", "run", "--", sys.executable, "-c", script]
        done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr + project.logs()
        return done.stdout.strip()

    return run
