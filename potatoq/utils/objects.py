"""Helpers for attributes and classes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class cached_property(Generic[T]):
    """Computed on first read, then a plain attribute. It takes no lock, which a fork could inherit held."""

    def __init__(self, fget: Callable[[Any], T]) -> None:
        self.func = fget
        self.attrname = fget.__name__
        self.__doc__ = fget.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.attrname = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...
    def __get__(self, instance: object, owner: type | None = None) -> Self | T:
        if instance is None:
            return self
        stored: dict[str, T] = instance.__dict__
        if self.attrname not in stored:
            stored[self.attrname] = self.func(instance)
        return stored[self.attrname]

    def setter(self, fset: Callable[[Any, Any], T]) -> cached_property[T]:
        """Store what `fset(instance, value)` returns on assignment."""
        return _HookedProperty(self.func, fset, getattr(self, "fdel", None))

    def deleter(self, fdel: Callable[[Any, T], object]) -> cached_property[T]:
        """Call `fdel(instance, value)` when a stored value is deleted."""
        return _HookedProperty(self.func, getattr(self, "fset", None), fdel)


class _HookedProperty(cached_property[T]):
    """Apart from its base because `__set__` sends every read through Python code."""

    def __init__(
        self,
        fget: Callable[[Any], T],
        fset: Callable[[Any, Any], T] | None,
        fdel: Callable[[Any, T], object] | None,
    ) -> None:
        super().__init__(fget)
        self.fset = fset
        self.fdel = fdel

    def __set__(self, instance: object, value: Any) -> None:
        instance.__dict__[self.attrname] = self.fset(instance, value) if self.fset else value

    def __delete__(self, instance: object) -> None:
        if self.attrname in instance.__dict__:
            value = instance.__dict__.pop(self.attrname)
            if self.fdel:
                self.fdel(instance, value)


class Bunch:
    """An object with the given attributes."""

    def __init__(self, **kwargs: Any) -> None:
        vars(self).update(kwargs)


def mro_lookup(
    cls: type, attr: str, stop: Collection[type] | None = None, monkey_patched: Collection[str] | None = None
) -> type | None:
    """The first class in `cls`'s MRO that defines `attr`, searching no further than a class in `stop`.

    A class in `stop` counts only if the attribute comes from a module outside `monkey_patched`.
    """
    for base in cls.__mro__:
        if stop and base in stop:
            origin = getattr(vars(base).get(attr), "__module__", None)
            return base if origin and origin not in (monkey_patched or ()) else None
        if attr in vars(base):
            return base
    return None


class FallbackContext:
    """Enters as `provided`, or if that is None as the context that `fallback` makes."""

    def __init__(self, provided: Any, fallback: Callable[..., Any], *fb_args: Any, **fb_kwargs: Any) -> None:
        self.provided = provided
        self.fallback = fallback
        self.fb_args = fb_args
        self.fb_kwargs = fb_kwargs
        self._context: AbstractContextManager[Any] | None = None

    def __enter__(self) -> Any:
        if self.provided is not None:
            return self.provided
        context = self._context = self.fallback(*self.fb_args, **self.fb_kwargs)
        return context.__enter__()

    def __exit__(self, *exc_info: Any) -> bool | None:
        return None if self._context is None else self._context.__exit__(*exc_info)


class getitem_property:
    """An attribute of a mapping that reads and writes an item, at a dotted path such as "options.id"."""

    def __init__(self, keypath: str, doc: str | None = None) -> None:
        *self.path, self.key = keypath.split(".")
        self.__doc__ = doc

    def _parent(self, mapping: Any) -> Any:
        return reduce(lambda found, key: found[key], self.path, mapping)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._parent(instance).get(self.key)

    def __set__(self, instance: Any, value: Any) -> None:
        self._parent(instance)[self.key] = value
