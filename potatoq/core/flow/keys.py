"""A call's key: the same text however its arguments were passed, and before or after they were serialized."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from potatoq.core.flow.rules import Key
from potatoq.core.support.functions import signature_of
from potatoq.core.support.text import did_you_mean

KeyOf = Callable[[Sequence[Any], Mapping[str, Any]], str]

_LONGEST = 100
_SCALARS = frozenset({str, int, float, bool})
_EMPTY = inspect.Parameter.empty


def whole(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The key of a rule that covers the whole task."""
    return ""


def reader(key: Key, signature: inspect.Signature) -> KeyOf:
    """Raises ValueError if no call could have this key. The function raises TypeError if one lacks it."""
    if key is None:
        return whole
    if callable(key):
        return _by_function(key, signature)
    first, *others = getters = [
        _getter(name, signature) for name in ((key,) if isinstance(key, str) else key)
    ]
    if not others:
        return lambda args, kwargs: _text(first(args, kwargs))
    return lambda args, kwargs: _text(repr(tuple([_text(get(args, kwargs)) for get in getters])))


def of_all_arguments(signature: inspect.Signature) -> KeyOf:
    return lambda args, kwargs: _digest(_written(_bound(signature, args, kwargs).arguments))


def label(key: Key) -> str:
    if key is None or isinstance(key, str):
        return key or ""
    return str(getattr(key, "__name__", type(key).__name__)) if callable(key) else ", ".join(key)


def _bound(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    (bound := signature.bind(*args, **kwargs)).apply_defaults()
    return bound


def _by_function(key: Callable[..., object], signature: inspect.Signature) -> KeyOf:
    """It is called as the task is. One that cannot be, as `lambda tenant, **_:`, gets them all by name."""
    sample = inspect.BoundArguments(signature, dict.fromkeys(_named(signature)))
    if _accepts(key, *sample.args, **sample.kwargs) or len(_named(signature)) < len(signature.parameters):
        return lambda args, kwargs: _text(
            key(*(bound := _bound(signature, args, kwargs)).args, **bound.kwargs)
        )
    if _accepts(key, **sample.arguments):
        return lambda args, kwargs: _text(key(**_bound(signature, args, kwargs).arguments))
    raise ValueError(
        f"the key function {label(key)} cannot take its arguments, ({', '.join(sample.arguments)})."
    )


def _accepts(function: Callable[..., object], /, *args: object, **kwargs: object) -> bool:
    try:
        signature_of(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # a built-in, such as `str`
        pass
    return True


def _named(signature: inspect.Signature) -> dict[str, inspect.Parameter]:
    parameters = signature.parameters.values()
    return {
        each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


def _getter(name: str, signature: inspect.Signature) -> Callable[[Sequence[Any], Mapping[str, Any]], object]:
    parameters = signature.parameters
    named = _named(signature)
    if name not in named and not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        raise ValueError(f"the key {name!r} is not one of its parameters.{did_you_mean(name, named)}")
    parameter = named.get(name)
    index = list(named).index(name) if parameter and parameter.kind is not parameter.KEYWORD_ONLY else None
    default = parameter.default if parameter else _EMPTY

    def get(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
        if index is not None and index < len(args):
            return args[index]
        if (value := kwargs.get(name, default)) is _EMPTY:
            raise TypeError(f"The call lacks the argument {name!r}, which is the key of a flow rule.")
        return value

    return get


def _text(value: object) -> str:
    """7 and "7" are one key. What is long or unprintable is cut short, and ends in a digest."""
    if type(value) is str:
        text = value
    elif isinstance(value, Enum):
        return _text(value.value)
    elif isinstance(value, str):
        text = str.__str__(value)
    elif isinstance(value, date | time):
        text = value.isoformat()
    else:
        text = str(value) if isinstance(value, UUID | Decimal) else _written(value)
    if len(text) <= _LONGEST and text.isprintable():
        return text
    return f"{ascii(text[:40])[1:-1]}…{_digest(text)}"


def _written(value: Any) -> str:
    """Two values are written alike only if they are equal, or if a serializer may turn one into the other."""
    if value is None or type(value) in _SCALARS:
        return repr(value)
    for kind in (str, int, float, bytes):
        if isinstance(value, kind):  # a subclass, such as an IntEnum, arrives as its base
            return kind.__repr__(value)
    if isinstance(value, Mapping):
        items = [f"{_written(_as_json_key(key))}: {_written(each)}" for key, each in value.items()]
        return f"{{{', '.join(sorted(items))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, set | frozenset):
        return f"set({', '.join(sorted(map(_written, value)))})"
    if isinstance(value, UUID):
        return repr(str(value))
    if isinstance(value, bytearray):
        return repr(bytes(value))
    if isinstance(value, date | time):
        return f"time({value.isoformat()})"
    if isinstance(value, Decimal):
        return f"Decimal({value})"
    import pickle

    return f"<{hashlib.blake2b(pickle.dumps(value), digest_size=16).hexdigest()}>"


def _as_json_key(key: object) -> object:
    return json.dumps(key) if key is None or isinstance(key, int | float) else key


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
