"""How an app comes by its settings, and the values that follow from them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, ClassVar

from potatoq.app.annotations import prepare
from potatoq.app.settings import Settings
from potatoq.exceptions import ImproperlyConfigured
from potatoq.loaders import get_loader_cls
from potatoq.utils import cached_property
from potatoq.utils.dispatch import Signal


class Configuration:
    own_defaults: ClassVar[dict[str, Any]] = {}
    loader_cls: Any = None

    def __init__(self, source: Any, namespace: str | None, silent: bool) -> None:
        self._config_source, self.namespace = source, namespace
        self.on_after_configure = Signal(name="app.on_after_configure")
        if not hasattr(self, "on_configure"):  # a subclass may make it a method
            self.on_configure: Any = Signal(name="app.on_configure")
        self.conf = Settings(self.own_defaults, self._configured)
        self.conf.set_source(source, namespace=namespace, silent=silent)
        self.conf.add_defaults(self._before_configure)

    @cached_property
    def loader(self) -> Any:
        return get_loader_cls(self.loader_cls or os.environ.get("CELERY_LOADER") or "app")(app=self)

    @property
    def configured(self) -> bool:
        return self.conf.loaded

    def config_from_object(
        self, obj: Any, silent: bool = False, force: bool = False, namespace: str | None = None
    ) -> None:
        """Take settings from an object, a mapping or the dotted name of one, when they are first read."""
        self._config_source, self.namespace = obj, namespace or self.namespace
        self.conf.set_source(obj, namespace=self.namespace, silent=silent)
        if force or self.configured:
            self.conf.reload()

    def config_from_envvar(self, variable_name: str, silent: bool = False, force: bool = False) -> bool:
        if module := os.environ.get(variable_name):
            self.config_from_object(module, silent=silent, force=force)
        elif not silent:
            raise ImproperlyConfigured(
                f"The environment variable {variable_name!r} is not set. It should name a settings module."
            )
        return bool(module)

    def config_from_cmdline(self, argv: Iterable[str], namespace: str = "celery") -> None:
        """Set settings from words such as `worker.concurrency=4`."""
        self.conf.update(self.loader.cmdline_config_parser(argv, namespace))

    def prepare_config(self, c: Any) -> Any:
        """Override to change the settings as they are loaded."""
        return c

    def add_defaults(self, fun: Mapping[str, Any] | Callable[[], Mapping[str, Any]]) -> None:
        self.conf.add_defaults(fun)

    def either(self, default_key: str, *defaults: Any) -> Any:
        return next((value for value in defaults if value is not None), self.conf.get(default_key))

    def _before_configure(self) -> Mapping[str, Any]:
        if isinstance(self.on_configure, Signal):
            self._announce(self.on_configure)
        else:
            self.on_configure()
        if self._config_source is not None:
            if type(self).prepare_config is Configuration.prepare_config:
                return {}
            self.loader.config_from_object(self._config_source, silent=True)
        source = self.prepare_config(self.loader.conf) or {}
        return source if isinstance(source, Mapping) else {key: getattr(source, key) for key in dir(source)}

    def _configured(self, conf: Settings) -> None:
        conf.get("imports")  # runs `_before_configure`, which must come first
        self._announce(self.on_after_configure, source=conf)

    def _announce(self, signal: Signal, **arguments: Any) -> None:
        """Handlers declare periodic runs here, so an error in one must not pass for an empty schedule."""
        for _, response in signal.send(self, **arguments):
            if isinstance(response, Exception):
                self.handler_errors.append(response)

    @cached_property
    def handler_errors(self) -> list[Exception]:
        return []

    @cached_property
    def annotations(self) -> Any:
        return prepare(self.conf.task_annotations)

    @property
    def timezone(self) -> tzinfo:
        from potatoq.utils.time import timezone

        conf = self.conf
        return (
            timezone.get_timezone(conf.timezone or "UTC")
            if conf.timezone or conf.enable_utc
            else timezone.local
        )

    def uses_utc_timezone(self) -> bool:
        return str(self.timezone) == "UTC"

    def now(self) -> datetime:
        return datetime.now(UTC).astimezone(self.timezone)
