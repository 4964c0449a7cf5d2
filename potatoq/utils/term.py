"""Coloured text for terminals."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

_COLORS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_CODES = {
    **{name: f"1;{30 + number}" for number, name in enumerate(_COLORS)},
    **{f"i{name}": f"1;{40 + number}" for number, name in enumerate(_COLORS)},
    "reset": "0",
    "bold": "1",
    "underline": "4",
    "blink": "5",
    "reverse": "7",
    "bright": "8",
}
RESET_SEQ = "\033[0m"


def fg(s: object) -> str:
    """The escape sequence that turns on the colour with this number."""
    return f"\033[1;{s}m"


class colored:
    """Text in a style. Each colour and style is a method: `c = colored(); c.red("a", c.bold("b"))`."""

    def __init__(self, *s: object, enabled: bool = True, op: str = "") -> None:
        self.s = s
        self.enabled = enabled
        self.op = op

    @property
    def names(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLORS}

    def node(self, s: Iterable[object], op: str) -> colored:
        return type(self)(*s, enabled=self.enabled, op=op)

    def __getattr__(self, style: str) -> Callable[..., colored]:
        if style not in _CODES:
            raise AttributeError(style)
        return lambda *s: self.node(s, f"\033[{_CODES[style]}m")

    def no_color(self) -> str:
        return "".join(part.no_color() if isinstance(part, colored) else str(part) for part in self.s)

    def embed(self) -> str:
        return (self.op if self.enabled else "") + "".join(map(str, self.s))

    def __str__(self) -> str:
        return self.embed() + (RESET_SEQ if self.enabled else "")

    def __repr__(self) -> str:
        return repr(self.no_color())

    def __add__(self, other: object) -> str:
        return f"{self}{other}"
