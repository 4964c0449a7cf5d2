"""What lies behind a `Settings`: the values written to it, and all the rest."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from copy import copy
from itertools import count
from typing import Any

from potatoq.app.defaults import DEFAULTS
from potatoq.app.settings.source import Source, import_source

Defaults = Mapping[str, Any] | Callable[[], Mapping[str, Any]]

_versions = count(1)


class Changes(dict[str, Any]):
    """The settings written by code. It reports each edit, since `conf.changes` hands it out."""

    on_edit: Callable[[], None]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _reporting(method: Callable[..., Any]) -> Callable[..., Any]:
    def edit(changes: Changes, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(changes, *args, **kwargs)
        finally:
            changes.on_edit()

    return edit


for _name in ("__setitem__", "__delitem__", "__ior__", "clear", "pop", "popitem", "setdefault", "update"):
    setattr(Changes, _name, _reporting(getattr(dict, _name)))


class State:
    """What a `Settings` knows besides its changes; kept apart, as its own attributes are settings."""

    def __init__(self, defaults: Mapping[str, Any], on_load: Callable[[Any], None] | None) -> None:
        self.defaults = {name: copy(value) for name, value in DEFAULTS.items()} | dict(defaults)
        self.added: list[Defaults] = []
        self.on_load = on_load
        self.given: Any = None
        self.silent = False
        self.prefix = ""
        self.source: Source | None = None
        self.loaded = False
        self.ready = False
        self.loading = False
        self.lock = threading.RLock()
        self.invalidate()

    def invalidate(self) -> None:
        # A new dict, so that a read under way in another thread stores its stale answer in the old one.
        self.cache: dict[str, Any] = {}
        self.version = next(_versions)

    def source_changed(self, source: Source) -> None:
        source.forget()
        self.invalidate()

    def open_source(self) -> Source | None:
        given = os.environ.get("CELERY_CONFIG_MODULE") or None if self.given is None else self.given
        try:
            obj = import_source(given) if isinstance(given, str) else given
        except (ImportError, AttributeError):
            if not self.silent:
                raise
            return None
        source = None if obj is None else Source(obj)
        if source and not self.prefix:
            source.refuse_mixed_names()
        return source
