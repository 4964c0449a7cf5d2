"""Finding things by their dotted names."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

from potatoq.exceptions import ImproperlyConfigured

Importer = Callable[..., ModuleType]


class NotAPackage(Exception):
    """A dotted name goes through a module that has no submodules."""


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = str(error).partition("\n")[0]
        raise ImproperlyConfigured(
            f"Cannot import {module} ({cause}). Install potatoq's {extra!r} extra: "
            f"pip install 'path/to/potatoq[{extra}]'"
        ) from None


def symbol_by_name(
    name: Any,
    aliases: Mapping[str, Any] | None = None,
    imp: Importer | None = None,
    package: str | None = None,
    sep: str = ".",
    default: Any = None,
    **kwargs: Any,
) -> Any:
    """What "module:attribute", "module.attribute" or an alias names. Anything but text passes through."""
    if isinstance(name, str):
        name = (aliases or {}).get(name) or name
    if not isinstance(name, str):
        return name
    module_name, _, attribute = name.rpartition(":" if ":" in name else sep)
    if not module_name:
        module_name, attribute = (package, attribute) if package else (attribute, "")
    try:
        module = (imp or importlib.import_module)(module_name, package=package, **kwargs)
        return getattr(module, attribute) if attribute else module
    except (ImportError, AttributeError):
        if default is None:
            raise
        return default


def instantiate(name: Any, /, *args: Any, **kwargs: Any) -> Any:
    return symbol_by_name(name)(*args, **kwargs)


def qualname(obj: Any) -> str:
    """The dotted name of a function or class, or of an instance's class."""
    named = obj if hasattr(obj, "__name__") else obj.__class__
    name: str = getattr(named, "__qualname__", named.__name__)
    return name if "." in name else f"{named.__module__}.{name}"


def gen_task_name(app: Any, name: str, module_name: str | None) -> str:
    """A task's default name. In a script, the app's name stands for `__main__`."""
    module_name = module_name or "__main__"
    module_name = getattr(sys.modules.get(module_name), "__name__", module_name)
    if module_name in ("__main__", "__mp_main__"):
        module_name = app.main or "__main__"
    return f"{module_name}.{name}"


@contextmanager
def cwd_in_path() -> Iterator[str | None]:
    """Let imports find modules in the current directory."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        cwd = None
    if cwd is None or cwd in sys.path:
        yield None
        return
    sys.path.insert(0, cwd)
    try:
        yield cwd
    finally:
        with suppress(ValueError):
            sys.path.remove(cwd)


def import_from_cwd(module: str, imp: Importer | None = None, package: str | None = None) -> ModuleType:
    with cwd_in_path():
        return (imp or importlib.import_module)(module, package=package)


def reload_from_cwd(module: ModuleType, reloader: Importer | None = None) -> ModuleType:
    with cwd_in_path():
        return (reloader or importlib.reload)(module)


def find_module(module: str, path: str | None = None, imp: Importer | None = None) -> ModuleType:
    """Import from the current directory, telling a missing module from a parent that is no package."""
    load = imp or importlib.import_module
    with cwd_in_path():
        try:
            return load(module)
        except ImportError:
            parts = module.split(".")
            for parent in (".".join(parts[:length]) for length in range(1, len(parts))):
                if not hasattr(load(parent), "__path__"):
                    raise NotAPackage(parent) from None
            raise


def module_file(module: ModuleType) -> str:
    name = module.__file__ or ""
    return name[:-1] if name.endswith(".pyc") else name


def load_extension_class_names(namespace: str) -> Iterator[tuple[str, str]]:
    from importlib.metadata import entry_points

    return ((each.name, each.value) for each in entry_points(group=namespace))


def load_extension_classes(namespace: str) -> Iterator[tuple[str, Any]]:
    return ((name, symbol_by_name(target)) for name, target in load_extension_class_names(namespace))
