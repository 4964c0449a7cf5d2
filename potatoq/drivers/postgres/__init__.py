"""PostgreSQL through psycopg. No session state is relied on, so a transaction pooler may stand in between."""

from potatoq.utils.imports import require

require("psycopg", "postgres")

from potatoq.drivers.postgres.database import PostgresDatabase  # noqa: E402

__all__ = ["PostgresDatabase"]
