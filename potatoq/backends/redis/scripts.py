"""The Lua that the Redis store runs."""

import math
from pathlib import Path

from potatoq.drivers.redis import Script

WRITE, COUNT, CLAIM = (
    Script(Path(__file__).with_name(f"{name}.lua").read_text("utf-8")) for name in ("write", "count", "claim")
)


def milliseconds(lifetime: float | None) -> int:
    return math.ceil((lifetime or 0) * 1000)


def expiry(lifetime: float | None) -> tuple[str | int, ...]:
    """The end of a SET command."""
    return ("PX", milliseconds(lifetime)) if lifetime else ()
