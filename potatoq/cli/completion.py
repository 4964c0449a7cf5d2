"""What a shell offers for the names in a project. None of it asks the broker."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from io import StringIO
from typing import TYPE_CHECKING

import click

from potatoq import compat
from potatoq.cli.common import Invocation
from potatoq.utils import launch

if TYPE_CHECKING:
    from potatoq.app import Celery

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def offering(names: Callable[[Celery], Iterable[str]]) -> Completer:
    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        given = ctx.find_root().params
        try:
            with redirect_stdout(StringIO()):  # the shell would read what the project prints
                if given["workdir"]:
                    launch.change_folder(given["workdir"])
                if not given["no_alias"]:
                    compat.install()
                app = Invocation(given["app"], None, quiet=True, no_color=True).app
                app.load()
                return sorted({name for name in names(app) if name.startswith(typed) and name.isprintable()})
        except Exception:  # the command itself will say what is wrong with the project
            return []

    return complete


task_names = offering(lambda app: (name for name in app.tasks if not name.startswith("celery.")))
entry_names = offering(lambda app: (each.name for each in app.schedules.listing(0, offline=True).entries))
