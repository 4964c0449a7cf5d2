"""Numbers as an operator wants to read them."""

from __future__ import annotations

from potatoq.utils.text import pluralize

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def duration(seconds: float | None) -> str:
    """In its two largest units, such as `3 min 20 s`. Empty for None."""
    if seconds is None:
        return ""
    seconds = max(seconds, 0.0)
    if 0 < seconds < 0.001:
        return "<1 ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    rest, parts = round(seconds), list[str]()
    for unit, size in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {pluralize(count, noun)}"


def rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def call(name: str | None, argsrepr: str | None, kwargsrepr: str | None) -> str:
    shown = [each for each in (argsrepr, kwargsrepr) if each not in (None, "()", "[]", "{}")]
    return " ".join(map(str, [name or "unknown task", *shown]))
