"""Deprecated in Celery: use `datetime.fromisoformat`."""

from datetime import datetime

from potatoq.utils.deprecated import warn


def parse_iso8601(datestring: str) -> datetime:
    warn("parse_iso8601", "5.3", "6", "Use datetime.fromisoformat.", stacklevel=3)
    return datetime.fromisoformat(datestring)
