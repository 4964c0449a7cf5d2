"""Tables for people, and plain text or JSON for programs."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from potatoq.utils.text import printable

if TYPE_CHECKING:
    from rich.table import Table


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        return Console().print(make_table(columns, rows, title))
    lines = [list(columns), *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return click.echo("\n".join([printable(title), *text] if title else text))


def _cells(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else printable(str(cell)) for cell in row]


def make_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> Table:
    """For a terminal. Its text is never read as markup."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(Text(name), overflow="fold") for name in columns),
        title=title and Text(printable(title), style="table.title"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*map(Text, _cells(row)))
    return table


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=_as_text))


def _as_text(value: Any) -> str:
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
