"""A drop-in replacement for Celery that needs no beat process."""

from typing import NamedTuple

from potatoq._state import current_app, current_task
from potatoq._version import __version__
from potatoq.app import Celery, Potatoq, bugreport, shared_task
from potatoq.app.entries import Schedule
from potatoq.app.task import Task
from potatoq.canvas import (
    Signature,
    chain,
    chord,
    chunks,
    group,
    maybe_signature,
    signature,
    subtask,
    xmap,
    xstarmap,
)
from potatoq.utils import uuid


class version_info_t(NamedTuple):
    major: int
    minor: int
    micro: int
    releaselevel: str = ""
    serial: str = ""


_major, _minor, _micro = map(int, __version__.split("."))
VERSION = version_info = version_info_t(_major, _minor, _micro)
VERSION_BANNER = __version__

__all__ = [
    "VERSION",
    "Celery",
    "Potatoq",
    "Schedule",
    "Signature",
    "Task",
    "__version__",
    "bugreport",
    "chain",
    "chord",
    "chunks",
    "current_app",
    "current_task",
    "group",
    "maybe_signature",
    "shared_task",
    "signature",
    "subtask",
    "uuid",
    "version_info",
    "xmap",
    "xstarmap",
]
