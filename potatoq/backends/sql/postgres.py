"""Results in PostgreSQL."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from potatoq.backends.sql import SQLBackend
from potatoq.backends.sql.statements import SCHEMA, TOPIC
from potatoq.drivers.postgres import PostgresDatabase
from potatoq.drivers.sql import load_queries

_WRITE_MANY = load_queries(Path(__file__).with_suffix(".sql"))["write_many"]


class PostgresBackend(SQLBackend):
    database: PostgresDatabase

    def _open(self, url: str, timeout: float) -> PostgresDatabase:
        options = self.options
        return PostgresDatabase(
            url, SCHEMA, timeout, options.get("schema"), options.get("max_connections", 4)
        )

    def _insert(self, rows: Sequence[tuple[str, bytes]], shared: dict[str, Any]) -> None:
        """One statement, which also notifies."""
        places, start = [], 1
        for key, value in rows:
            places.append({"key": key, "start": start, "size": len(value)})
            start += len(value)
        data = {"rows": msgspec.json.encode(places).decode(), "blob": b"".join(value for _, value in rows)}
        self.database.run(_WRITE_MANY, shared | data | {"channel": self.database.channel(TOPIC)})
