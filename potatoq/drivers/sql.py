"""What the SQLite and PostgreSQL drivers have in common, so that one piece of SQL can serve both.

Parameters are written `:name`. Our tables and functions are written `potatoq.name`, which each driver turns
into `potatoq_name`, in the user's schema where there is one. `potatoq.now()` is the epoch time, and
`potatoq.each(:array)` is a table of the `value`s in a JSON array.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from potatoq.exceptions import StorageRefused

Row = tuple[Any, ...]
Parameters = Mapping[str, Any]
NO_PARAMETERS: Parameters = {}

VERSIONS_TABLE = """CREATE TABLE IF NOT EXISTS potatoq.versions (
    component text PRIMARY KEY,
    version integer NOT NULL
)"""
READ_VERSION = "SELECT version FROM potatoq.versions WHERE component = :component"


def load_queries(*paths: Path) -> dict[str, str]:
    """The statements in files where a line `-- name: x` opens each one, in their order."""
    queries = {}
    for path in paths:
        _, *parts = re.split(r"^-- name: (\w+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            queries[name] = text.strip()
    return queries


class Schema(NamedTuple):
    """The tables of one component. Each script leads to the next version; the first starts from nothing."""

    component: str
    migrations: Sequence[str]

    def upgrade_script(self, found: int, url: str) -> str:
        """What brings version `found` up to date. Empty if it already is."""
        known = len(self.migrations)
        if found > known:
            raise StorageRefused(
                f"The {self.component} tables in {url} have format version {found}, and this potatoq "
                f"reads up to version {known}. Upgrade potatoq."
            )
        if found == known:
            return ""
        stamp = (
            f"INSERT INTO potatoq.versions VALUES ('{self.component}', {known})\n"
            "ON CONFLICT (component) DO UPDATE SET version = excluded.version;"
        )
        return "\n\n".join([f"{VERSIONS_TABLE};", *self.migrations[found:], stamp])


class Session(Protocol):
    def run(self, query: str, parameters: Parameters = ..., /) -> list[Row]: ...

    def run_many(self, query: str, rows: Iterable[Parameters], /) -> None: ...


class Listener(Protocol):
    def wait(self, timeout: float, wake_fd: int | None = None) -> bool:
        """Return once notified since the last wait, or sooner. Look for news after each return.

        True says that there almost surely is some.
        """

    def close(self) -> None: ...


class Database(Session, Protocol):
    """Each call is a transaction of its own. Threads may share it, and it may be used after a fork."""

    url: str  # safe to show

    def transaction(self) -> AbstractContextManager[Session]: ...

    def notify(self, topic: str) -> None: ...

    def listen(self, topic: str) -> Listener: ...

    def migrate(self) -> None: ...

    def migration_sql(self) -> str:
        """What an administrator can run on an empty database, in place of `migrate`."""

    def close(self) -> None: ...
