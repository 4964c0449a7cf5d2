"""`potatoq report`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from potatoq.cli.common import pass_app

if TYPE_CHECKING:
    from potatoq.app.base import Celery


@click.command()
@pass_app
def report(app: Celery) -> None:
    """Print versions and settings, without secrets, for a bug report."""
    click.echo(app.bugreport())
