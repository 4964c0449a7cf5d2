from __future__ import annotations

from typing import Literal, NamedTuple

LEVELS = ("error", "warning", "note")


class Finding(NamedTuple):
    level: Literal["error", "warning", "note"]  # it will not work; it may do harm; it will differ
    subject: str  # a file and line, a setting, an entry or a server
    message: str
    advice: str
