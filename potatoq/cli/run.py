from __future__ import annotations

import os
import signal
from pathlib import Path

import click

from potatoq import compat


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(command: tuple[str, ...]) -> None:
    """Run COMMAND with `import celery` giving potatoq, in every Python process that it starts.

    For example: potatoq run -- gunicorn proj.wsgi
    """
    startup = str(Path(compat.__file__).with_name("startup"))
    folders = [folder for folder in os.getenv("PYTHONPATH", "").split(os.pathsep) if folder]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(dict.fromkeys([startup, *folders]))}
    # Python ignores these, and an ignored signal stays ignored across exec.
    for signum in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signum, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        failure = click.ClickException(f"Cannot run {command[0]!r}: {error.strerror}.")
        failure.exit_code = 127 if isinstance(error, FileNotFoundError) else 126  # type: ignore[misc]
        raise failure from None
