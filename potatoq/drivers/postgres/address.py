"""From a URL, as libpq or SQLAlchemy would take it, to connection parameters."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from potatoq.exceptions import ImproperlyConfigured
from potatoq.utils.urls import redact

DEFAULT_SCHEMA = "potatoq"
_FAILOVER_SEPARATOR = re.compile(r";\s*(?=[\w+]+://)")
# The password runs to the last "@", so no piece of it is taken for a host and shown in an error.
_CREDENTIALS = re.compile(r"([^:/?\[]*):(?!\d+[/?,][^@]*=)(.*)@([^@]*)", re.DOTALL)


def parse(urls: str, schema: str | None) -> tuple[list[dict[str, Any]], str]:
    """The parameters of each failover URL, and the schema."""
    servers = []
    for url in _FAILOVER_SEPARATOR.split(urls.strip()):
        parameters, named_schema = _parse_one(url)
        servers.append(parameters)
        schema = schema or named_schema
    schema = schema or DEFAULT_SCHEMA
    if not re.fullmatch(r"[\w-]+", schema) or len(schema.encode()) > 63:
        raise ImproperlyConfigured(f"The schema {schema!r} must be up to 63 letters, digits, '_' or '-'.")
    return servers, schema


def _parse_one(url: str) -> tuple[dict[str, Any], str | None]:
    rest = url.partition("://")[2]
    credentials = {}
    if found := _CREDENTIALS.fullmatch(rest):
        credentials = {"user": unquote(found[1]), "password": unquote(found[2])}
        rest = found[3]
    location, _, query = rest.partition("?")
    pairs = (pair.partition("=") for pair in query.split("&") if pair)
    given = {name: unquote(value) for name, _, value in pairs}
    schema = given.pop("schema", None)
    for name in given.keys() - {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}:
        raise ImproperlyConfigured(f"The URL {redact(url)!r} has the unknown parameter {name!r}.")
    try:
        parameters = conninfo_to_dict(f"postgresql://{location}") | credentials | given
    except psycopg.Error:
        parameters = None  # libpq's message would quote the URL
    if parameters is None or not re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
        raise ImproperlyConfigured(
            f"The URL {redact(url)!r} is not valid. Write it like postgresql://user:password@host:5432/database."
        )
    return parameters, schema
