"""What every subcommand is given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from potatoq.app import Celery

LOG_LEVEL = click.Choice(["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL", "FATAL"], case_sensitive=False)


class Invocation:
    """click's `ctx.obj`. Commands written for Celery use it too."""

    def __init__(self, name: str | None, app: Celery | None, quiet: bool, no_color: bool) -> None:
        self.app_name = name
        self._app = None if name else app
        self.quiet = quiet
        self.no_color = no_color

    @property
    def app(self) -> Celery:
        if self._app is None:
            from potatoq.cli.find_app import default_app, find_app  # late, for a quick --help

            self._app = find_app(self.app_name) if self.app_name else default_app()
            self._app.set_current()
            self._app.set_default()
        return self._app

    OK = property(lambda self: self.style("OK", fg="green", bold=True))
    ERROR = property(lambda self: self.style("ERROR", fg="red", bold=True))

    def style(self, message: Any = None, **options: Any) -> str:
        return str(message) if self.no_color else click.style(message, **options)

    def echo(self, message: Any = None, **options: Any) -> None:
        click.echo(message, **options)

    def secho(self, message: Any = None, **options: Any) -> None:
        if self.no_color:
            options["color"] = False
        click.secho(message, **options)

    def error(self, message: Any = None, **options: Any) -> None:
        self.echo(message, **options | {"err": True})


def pass_app(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def with_app(*args: Any, **kwargs: Any) -> Any:
        return command(click.get_current_context().obj.app, *args, **kwargs)

    return with_app
