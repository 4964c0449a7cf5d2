"""Lets code that imports `celery` run on potatoq."""

from __future__ import annotations

import sys

from potatoq import signals
from potatoq.compat.alias import AliasFinder
from potatoq.compat.flushing import flush_sentry
from potatoq.exceptions import ImproperlyConfigured

__all__ = ["install", "is_installed"]


def install() -> None:
    """Make `celery` and every `celery.*` the same modules as potatoq's, in this process."""
    if is_installed():
        return
    if (celery := sys.modules.get("celery")) is not None:
        raise ImproperlyConfigured(
            f"Celery was already imported, from {getattr(celery, '__file__', None)}, so potatoq cannot take "
            "its name. Call potatoq.compat.install() before anything imports celery, or start the program "
            "with `potatoq run -- COMMAND`."
        )
    sys.meta_path.insert(0, AliasFinder())
    signals.worker_process_shutdown.connect(flush_sentry)


def is_installed() -> bool:
    return any(isinstance(finder, AliasFinder) for finder in sys.meta_path)
