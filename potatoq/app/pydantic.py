"""`pydantic=True`: arguments become their annotated models, and a returned model becomes plain data."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from potatoq.utils.imports import require


def with_models(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    base_model = require("pydantic", "pydantic").BaseModel
    strict, context = options.pop("pydantic_strict", False), options.pop("pydantic_context", None)
    dump_options = {"mode": "json", **(options.pop("pydantic_dump_kwargs", None) or {})}
    signature = inspect.signature(function)
    hints = dict(_resolved_hints(function))
    models = {
        name: model
        for name, hint in hints.items()
        if isinstance(model := _without_none(hint), type) and issubclass(model, base_model)
    }

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if name in models and (value is not None or hints[name] is models[name]):
                bound.arguments[name] = models[name].model_validate(value, strict=strict, context=context)  # type: ignore[attr-defined]
        return function(*bound.args, **bound.kwargs)

    def dump(value: Any) -> Any:
        is_model = "return" in models and isinstance(value, base_model)
        return value.model_dump(**dump_options) if is_model else value

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return dump(await call(*args, **kwargs))

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return dump(call(*args, **kwargs))

    def plain(value: Any) -> Any:
        if isinstance(value, base_model):
            return value.model_dump(mode="json", by_alias=True, round_trip=True)
        return value

    def plain_arguments(args: Any, kwargs: Any) -> tuple[Any, Any]:
        return tuple(map(plain, args or ())), {name: plain(value) for name, value in (kwargs or {}).items()}

    options["_plain_arguments"] = staticmethod(plain_arguments)
    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call_sync)


def _resolved_hints(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """One at a time, since a name that is imported only for type checkers cannot be resolved."""
    names = getattr(inspect.unwrap(function), "__globals__", {})
    for name, hint in inspect.get_annotations(function).items():
        with suppress(NameError, AttributeError, TypeError):
            yield name, typing.get_type_hints(SimpleNamespace(__annotations__={name: hint}), names)[name]


def _without_none(hint: Any) -> Any:
    members = [member for member in typing.get_args(hint) if member is not type(None)]
    return members[0] if len(members) == 1 and type(None) in typing.get_args(hint) else hint
