"""`potatoq migrate`: set up the tables ahead of their first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from potatoq.cli.common import pass_app

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.drivers.sql import Database


def _databases(app: Celery) -> list[tuple[str, Database]]:
    stores = [("broker", app.broker)]
    if app.write_broker is not app.broker:
        stores.append(("write broker", app.write_broker))
    if app.conf.beat_store_url:
        stores.append(("schedule store", app.broker_at(app.conf.beat_store_url, {})))
    stores.append(("results", app.backend))
    found = [(role, getattr(store, "database", None)) for role, store in stores]
    return [(role, database) for role, database in found if database and hasattr(database, "migration_sql")]


@click.command()
@click.option("--sql", is_flag=True, help="Print the SQL that sets up an empty database, and change nothing.")
@click.argument("brokers", nargs=-1, metavar="")
@pass_app
def migrate(app: Celery, sql: bool, brokers: tuple[str, ...]) -> None:
    """Create or upgrade potatoq's tables in PostgreSQL or SQLite.

    The first process to use them does this anyway, if its role may.
    """
    if brokers:
        raise click.UsageError(
            "This sets up tables. Unlike Celery's command, it does not move messages between brokers: "
            "keep a worker on the old broker until it is empty."
        )
    if not (databases := _databases(app)):
        click.echo("Nothing to migrate: this app keeps no tables in PostgreSQL or SQLite.", err=True)
    for role, database in databases:
        if sql:
            click.echo(f"-- The {role} tables, in {' '.join(database.url.splitlines())}\n")
            click.echo(f"{database.migration_sql()}\n")
        else:
            database.migrate()
            click.echo(f"The {role} tables in {database.url} are up to date.")
