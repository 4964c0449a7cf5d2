"""Results in a SQLite file, which may be the broker's."""

from __future__ import annotations

from potatoq.backends.sql import SQLBackend
from potatoq.backends.sql.statements import SCHEMA
from potatoq.drivers.sqlite import SQLiteDatabase


class SQLiteBackend(SQLBackend):
    def _open(self, url: str, timeout: float) -> SQLiteDatabase:
        return SQLiteDatabase(url, SCHEMA, timeout, self.options.get("synchronous", "normal"))
