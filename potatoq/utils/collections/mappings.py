"""Mappings that are also objects, and objects that are also mappings."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self, cast


def force_mapping(m: Any) -> Mapping[Any, Any]:
    return m if isinstance(m, Mapping) else DictAttribute(m)


def lpmerge(L: dict[Any, Any], R: Mapping[Any, Any]) -> dict[Any, Any]:
    """Update `L` with the values in `R` that are not None."""
    L.update((key, value) for key, value in R.items() if value is not None)
    return L


class AttributeDictMixin:
    """Makes a mapping's items its attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return operator.getitem(cast(Any, self), name)
        except KeyError:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        operator.setitem(cast(Any, self), name, value)


class AttributeDict(dict[Any, Any], AttributeDictMixin):
    """A dict whose items are also attributes."""


class DictAttribute(MutableMapping[str, Any]):
    """An object's attributes as a mapping."""

    obj: Any = None

    def __init__(self, obj: Any) -> None:
        object.__setattr__(self, "obj", obj)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.obj, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.obj, name, value)

    def __getitem__(self, key: str) -> Any:
        try:
            return getattr(self.obj, key)
        except AttributeError:
            raise KeyError(key) from None

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self.obj, key, value)

    def __delitem__(self, key: str) -> None:
        delattr(self.obj, key)

    def __iter__(self) -> Iterator[str]:
        return iter(dir(self.obj))

    def __len__(self) -> int:
        return len(dir(self.obj))


class ChainMap(collections.ChainMap[Any, Any]):
    """The standard ChainMap, with names for its layers and callbacks on `update`."""

    _observers: tuple[Callable[..., Any], ...] = ()

    @property
    def changes(self) -> MutableMapping[Any, Any]:
        return self.maps[0]

    @property
    def defaults(self) -> list[MutableMapping[Any, Any]]:
        return self.maps[1:]

    def add_defaults(self, d: Any) -> None:
        self.maps.insert(1, cast(Any, force_mapping(d)))

    def bind_to(self, callback: Callable[..., Any]) -> None:
        vars(self)["_observers"] = (*self._observers, callback)

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        self.changes.update(*args, **kwargs)
        for callback in self._observers:
            callback(*args, **kwargs)


class ConfigurationView(ChainMap, AttributeDictMixin):
    """Changes over layers of defaults. A key is also tried with `prefix`, and as each of `keys` turns it."""

    maps: list[MutableMapping[Any, Any]] = []  # noqa: RUF012 (unpickling reads it before it is set)

    def __init__(
        self,
        changes: Any,
        defaults: Iterable[Any] | None = None,
        keys: Iterable[Callable[[str], str]] | None = None,
        prefix: str | None = None,
    ) -> None:
        vars(self).update(
            maps=[changes, *(defaults or ())],
            prefix=prefix.rstrip("_") + "_" if prefix else prefix,
            _translations=tuple(keys or ()),
        )

    def _spellings(self, key: Any) -> Iterator[Any]:
        if (prefix := vars(self).get("prefix")) and isinstance(key, str):
            prefixed = prefix + key.removeprefix(prefix)
            yield prefixed.upper() if prefix.isupper() else prefixed
        yield key
        yield from (translate(key) for translate in vars(self).get("_translations", ()))

    def __getitem__(self, key: Any) -> Any:
        for layer in self.maps:
            for spelling in self._spellings(key):
                if spelling in layer:
                    return layer[spelling]
        raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return any(spelling in layer for spelling in self._spellings(key) for layer in self.maps)

    def first(self, *keys: str) -> Any:
        return next((value for key in keys if (value := self.get(key)) is not None), None)

    def swap_with(self, other: ConfigurationView) -> None:
        vars(self).update(vars(other))

    def copy(self) -> Self:
        return type(self)(dict(self.changes), self.defaults, self._translations, self.prefix)

    __copy__ = copy
