from __future__ import annotations

from typing import TYPE_CHECKING

import click

from potatoq.cli.common import pass_app
from potatoq.cli.output import progress
from potatoq.contrib.rollback import hand_back
from potatoq.monitor.words import counted

if TYPE_CHECKING:
    from potatoq.app.base import Celery


@click.command()
@pass_app
def rollback(app: Celery) -> None:
    """Ready the broker for Celery, once potatoq's workers have stopped.

    Tasks that wait for an ETA, or that killed workers held, go back to their queues. Revoked tasks are
    dropped. Periodic entries forget their last run, so that a later return to potatoq repeats none.
    """
    with progress("Handing back"):
        summary = hand_back(app)
    click.echo(f"Put back {counted(summary.unparked, 'parked message')}.")
    click.echo(f"Dropped {counted(summary.revoked, 'revoked task')}.")
    click.echo(f"Retired {counted(summary.retired, 'schedule cursor')}.")
    if summary.dead_letters:
        click.echo(
            f"Celery cannot see the {counted(summary.dead_letters, 'dead letter')}. See `potatoq dead`."
        )
