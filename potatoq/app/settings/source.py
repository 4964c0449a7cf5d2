"""The object or mapping given to `config_from_object`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from typing import Any

from potatoq.app.settings.names import NEW_NAMES, OLD_NAMES
from potatoq.exceptions import ImproperlyConfigured
from potatoq.utils.imports import import_from_cwd, symbol_by_name

MISSING: Any = object()


def import_source(name: str) -> Any:
    """What "module", "module.attribute" or "module:attribute" names."""
    if ":" in name:
        return symbol_by_name(name, imp=import_from_cwd)
    try:
        return import_from_cwd(name)
    except ModuleNotFoundError as error:
        # A module that the settings themselves fail to import is not a reason to try an attribute.
        if "." not in name or not f"{error.name}.".startswith(name.rpartition(".")[0] + "."):
            raise
        try:
            return symbol_by_name(name, imp=import_from_cwd)
        except AttributeError:
            raise error from None


class Source:
    """Reads settings from an object, and notices when one that was read may have changed.

    Nothing announces an assignment to a module, a class or Django's settings, so `changed` looks at the
    object's own dict: a new key alters its length, and the keys read so far are compared.
    """

    def __init__(self, obj: Any) -> None:
        self.obj = obj
        self._is_mapping = isinstance(obj, Mapping)
        self._attributes: Mapping[str, Any] = getattr(obj, "__dict__", {})
        self.forget()

    def forget(self) -> None:
        """Take the object's present state as unchanged."""
        # Django's settings delegate to `_wrapped`, which `override_settings` swaps.
        self._wrapped = self._attributes.get("_wrapped")
        holder = self.obj if self._wrapped is None else self._wrapped
        self._live: Mapping[str, Any] = self.obj if self._is_mapping else getattr(holder, "__dict__", {})
        self._length = len(self._live)
        self._read: dict[str, Any] = {}
        self._watch: tuple[Callable[[Any], Any], Any] = (len, self._length)

    def changed(self) -> bool:
        pick, seen = self._watch
        live = self._live
        try:
            if len(live) != self._length or self._attributes.get("_wrapped") is not self._wrapped:
                return True
            return bool(pick(live) != seen)
        except KeyError:
            return True

    def get(self, key: str, default: Any = None) -> Any:
        if key in self._live and key not in self._read:
            read = self._read = self._read | {key: self._live[key]}
            pick = itemgetter(*read)
            self._watch = (pick, pick(read))
        return self.obj.get(key, default) if self._is_mapping else getattr(self.obj, key, default)

    def keys(self) -> Iterable[str]:
        return [key for key in (self.obj if self._is_mapping else dir(self.obj)) if _is_public(key)]

    def refuse_mixed_names(self) -> None:
        keys = set(self.keys())
        old = sorted(key for key in keys & NEW_NAMES.keys() if NEW_NAMES[key] not in keys)
        if old and any(OLD_NAMES[key] not in keys for key in keys & OLD_NAMES.keys()):
            renames = ", ".join(f"{key} to {NEW_NAMES[key]}" for key in old)
            raise ImproperlyConfigured(f"Cannot mix new and old setting keys. Rename {renames}.")


def _is_public(key: object) -> bool:
    return isinstance(key, str) and not key.startswith("_")
