"""The process's own memory."""

from __future__ import annotations

import ctypes


def release_memory() -> None:
    """Hand freed memory back to the system, which glibc does only when told to."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
