"""Checking `broker_transport_options`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from potatoq.exceptions import ImproperlyConfigured
from potatoq.utils.text import did_you_mean

# These tune how kombu or SQLAlchemy poll, retry and pool, or belong to another broker.
WITHOUT_EFFECT = frozenset({
    "confirm_publish", "echo", "fanout_patterns", "fanout_prefix", "health_check_interval", "interval_max",
    "interval_start", "interval_step", "max_overflow", "max_retries", "message_tablename", "polling_interval",
    "pool_pre_ping", "pool_recycle", "pool_size", "pool_timeout", "priority_steps", "queue_tablename",
    "retry_on_timeout", "retry_policy", "sep", "socket_connect_timeout", "socket_keepalive",
    "socket_keepalive_options", "socket_timeout", "visibility_timeout",
})  # fmt: skip


def check_options(options: Mapping[str, Any], known: Collection[str], broker: str) -> None:
    for name, value in options.items():
        if (name, value) == ("queue_order_strategy", "round_robin"):
            continue
        if name not in known and name not in WITHOUT_EFFECT:
            raise ImproperlyConfigured(
                f"broker_transport_options has {name!r}, which the {broker} broker does not support."
                + did_you_mean(str(name), [*known, *WITHOUT_EFFECT], cutoff=0.75)
            )
