"""JSON exactly as kombu reads and writes it, importing kombu only for types that JSON lacks."""

from __future__ import annotations

import json
from typing import Any

import msgspec

TYPE_MARKER = b"__type__"


def _mark_type(value: Any) -> Any:
    from kombu.utils.json import JSONEncoder

    return JSONEncoder().default(value)


# Not msgspec: it would write dates, sets and NaN its own way. A cycle ends in RecursionError.
_encode = json.JSONEncoder(default=_mark_type, check_circular=False).encode
_decode = msgspec.json.Decoder().decode


def dumps(value: Any) -> bytes:
    return _encode(value).encode()


def loads(data: bytes) -> Any:
    if TYPE_MARKER not in data:
        try:
            return _decode(data)
        except ValueError:
            pass  # NaN, huge numbers and lone surrogates are valid to kombu
    from kombu.utils.json import loads as kombu_loads

    return kombu_loads(data)
