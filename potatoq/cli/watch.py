"""`potatoq queues`, `workers`, `top` and `health`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click
import msgspec

from potatoq.cli.common import pass_app
from potatoq.cli.output import print_json, print_table
from potatoq.exceptions import StorageError
from potatoq.monitor import words
from potatoq.monitor.workers import PATIENCE, WorkerStatus
from potatoq.states import FAILURE
from potatoq.utils.text import printable

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.monitor.api import QueueStatus

Table = tuple[list[str], list[list[str]]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _queue_table(queues: Iterable[QueueStatus]) -> Table:
    return ["Queue", "Ready", "Parked", "Next has waited", "Workers"], [
        [each.name, f"{each.ready:,}", f"{each.parked:,}", words.duration(each.age), str(each.workers)]
        for each in queues
    ]


def _worker_table(workers: Iterable[WorkerStatus]) -> Table:
    now = time.time()
    return ["Worker", "Queues", "Busy", "Tasks/s", "Done", "Failed", "Up", "Health"], [
        [
            each.hostname,
            ", ".join(each.queues),
            f"{each.busy}/{each.concurrency}",
            words.rate(each.activity.rate),
            f"{each.processed:,}",
            f"{each.activity.total(FAILURE):,}",
            words.duration(round(now - each.started_at)),
            each.problem(now) or "ok",
        ]
        for each in workers
    ]


def _running_table(workers: Iterable[WorkerStatus]) -> Table:
    now = time.time()
    running = [
        (now - (task.time_start or now), each.hostname, task) for each in workers for task in each.active
    ]
    return ["Running", "For", "Worker", "Task id"], [
        [words.call(task.name, task.argsrepr, task.kwargsrepr)[:80], words.duration(age), worker, task.id]
        for age, worker, task in sorted(running, key=lambda row: -row[0])
    ]


@click.command()
@json_option
@pass_app
def queues(app: Celery, as_json: bool) -> None:
    """List the queues, and what waits in each."""
    found = app.monitor.queues()
    print_json(msgspec.to_builtins(found)) if as_json else print_table(*_queue_table(found))


@click.command()
@json_option
@pass_app
def workers(app: Celery, as_json: bool) -> None:
    """List the live workers."""
    found = app.monitor.workers()
    print_json(msgspec.to_builtins(found)) if as_json else print_table(*_worker_table(found))


@click.command()
@click.option("-d", "--destination", help="Check the workers of these names, separated by commas.")
@click.option("--all", "anywhere", is_flag=True, help="Check the workers on every host.")
@click.option(
    "--patience",
    type=click.FloatRange(0, min_open=True),
    default=PATIENCE,
    show_default=True,
    help="Seconds for which a heartbeat or a loop may stall.",
)
@json_option
@pass_app
def health(app: Celery, destination: str | None, anywhere: bool, patience: float, as_json: bool) -> None:
    """Exit with 0 if this host's workers are healthy, however busy, and with 1 if not."""
    from potatoq.utils.nodenames import host_format

    names = [host_format(name.strip()) for name in (destination or "").split(",") if name.strip()]
    found = app.monitor.health(names, anywhere, patience)
    if as_json:
        print_json({"ok": bool(found), **msgspec.to_builtins(found)})
    else:
        click.echo("\n".join(map(printable, found.problems or [f"{name}: ok" for name in found.workers])))
    if not found:
        raise click.exceptions.Exit(1)


def _screen(app: Celery) -> Any:
    from rich.console import Group
    from rich.text import Text

    from potatoq.cli.output import make_table

    monitor = app.monitor
    live, waiting = monitor.workers(), monitor.queues()
    totals = [
        f"{words.rate(sum(each.activity.rate for each in live))} tasks/s",
        f"{sum(each.ready for each in waiting):,} ready",
        f"{sum(each.busy for each in live):,} running",
        f"{monitor.dead.count():,} dead",
    ]
    heading = Text(f"{time.strftime('%X')}  {printable(app.broker.url)}\n" + "   ".join(totals), style="bold")
    tables: Sequence[Table] = _queue_table(waiting), _worker_table(live), _running_table(live)
    return Group(heading, *(part for table in tables if table[1] for part in ("", make_table(*table))))


@click.command()
@click.option(
    "--interval", type=click.FloatRange(0.1), default=2.0, show_default=True, help="Seconds between updates."
)
@click.option("--once", is_flag=True, help="Print one screen and exit, as when the output is not a terminal.")
@pass_app
def top(app: Celery, interval: float, once: bool) -> None:
    """Watch queues, workers and running tasks. Ctrl-C ends it."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, screen = Console(), _screen(app)
    if once or not console.is_terminal:
        Console(width=None if console.is_terminal else 200).print(screen)
        return
    with (
        contextlib.suppress(KeyboardInterrupt),
        Live(screen, console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.update(screen, refresh=True)
            time.sleep(interval)
            try:
                screen = _screen(app)
            except StorageError as error:
                screen = Text(printable(f"{time.strftime('%X')}  {error}"), style="red")
