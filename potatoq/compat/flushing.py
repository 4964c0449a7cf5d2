"""Sentry flushes a child's events by wrapping billiard's work loop, which potatoq does not run."""

from __future__ import annotations

import sys
from typing import Any


def flush_sentry(**kwargs: Any) -> None:
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.flush()
