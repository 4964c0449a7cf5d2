from __future__ import annotations

import importlib
from collections.abc import Iterable
from datetime import UTC, datetime
from types import ModuleType
from typing import TYPE_CHECKING, Any

from potatoq import signals
from potatoq.utils.functional import maybe_list
from potatoq.utils.imports import import_from_cwd

if TYPE_CHECKING:
    from potatoq.app import Celery


class BaseLoader:
    builtin_modules: frozenset[str] = frozenset()
    override_backends: dict[str, str] = {}  # noqa: RUF012
    worker_initialized = False

    def __init__(self, app: Celery, **kwargs: Any) -> None:
        self.app = app
        self.task_modules: set[str] = set()

    def on_task_init(self, task_id: str, task: Any) -> None:
        """Called before each task."""

    def on_process_cleanup(self) -> None:
        """Called after each task."""

    def on_worker_init(self) -> None:
        """Called when the worker starts."""

    def on_worker_process_init(self) -> None:
        """Called when a child process starts."""

    def on_worker_shutdown(self) -> None:
        """Called when the worker stops."""

    @property
    def has_task_hooks(self) -> bool:
        hooks = ("on_task_init", "on_process_cleanup")
        return any(getattr(self, hook) != getattr(BaseLoader, hook).__get__(self) for hook in hooks)

    def read_configuration(self) -> Any:
        """Override to supply the settings, as anything that `config_from_object` takes."""

    def now(self, utc: bool = True) -> datetime:
        return datetime.now(UTC) if utc else datetime.now()

    def import_module(self, module: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(module, package)

    def import_from_cwd(self, module: str, imp: Any = None, package: str | None = None) -> ModuleType:
        return import_from_cwd(module, imp or self.import_module, package)

    def import_task_module(self, module: str) -> ModuleType:
        self.task_modules.add(module)
        return self.import_from_cwd(module)

    @property
    def default_modules(self) -> tuple[str, ...]:
        conf = self.app.conf
        return (*self.builtin_modules, *maybe_list(conf.imports or ()), *maybe_list(conf.include or ()))

    def import_default_modules(self) -> list[ModuleType]:
        for _, response in signals.import_modules.send(self.app):
            if isinstance(response, Exception):
                raise response
        self.app.discover_tasks()
        return [self.import_task_module(module) for module in self.default_modules]

    def autodiscover_tasks(self, packages: Iterable[str], related_name: str | None = "tasks") -> None:
        for package in packages:
            self.import_from_cwd(package.partition(".")[0])
            if module := find_related_module(package, related_name):
                self.task_modules.add(module.__name__)

    def init_worker(self) -> None:
        if not self.worker_initialized:
            self.worker_initialized = True
            self.import_default_modules()
            self.on_worker_init()

    def init_worker_process(self) -> None:
        self.on_worker_process_init()

    def shutdown_worker(self) -> None:
        self.on_worker_shutdown()


def find_related_module(package: str, related_name: str | None) -> ModuleType | None:
    """None if there is no such module. An error inside one that exists is raised."""
    try:
        module = importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package or "." not in package:
            raise
        # Django's INSTALLED_APPS may name a class: shop.apps.ShopConfig.
        module = importlib.import_module(package.rpartition(".")[0])
    if related_name is None:
        return module
    name = f"{module.__name__}.{related_name}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return None
