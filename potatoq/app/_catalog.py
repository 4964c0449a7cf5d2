"""An app's tasks, from their declaration until they are built and registered."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from potatoq import _state
from potatoq.app import builtins
from potatoq.app._declaring import Function, Options, flow_in, shared_declarations, task_class, task_name
from potatoq.app.autoretry import add_autoretry_behaviour
from potatoq.app.task import Task
from potatoq.core.send.options import callers_level
from potatoq.core.support.functions import stock
from potatoq.exceptions import DuplicateTaskNameWarning

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.app.registry import TaskRegistry

Packages = Iterable[str] | Callable[[], Iterable[str]] | None


class TaskCatalog:
    """A task is built at its first use, or when the app is finalized.

    Until then the project may still change the settings and replace `app.Task`.
    """

    def __init__(self, app: Celery, registry: TaskRegistry) -> None:
        self._app = app  # which the tasks are bound to
        self.registry = registry
        self.finalized = False
        self.complete = False  # finalized, with every task built
        self._lock = threading.RLock()
        self._pending: list[Task] = []
        self._borrowed: set[str] = set()  # the tasks with flow rules that came from other apps
        self._searches: list[tuple[Packages, str | None]] = []

    def declare(self, function: Function, options: Options, lazy: bool) -> Task:
        with self._lock:
            if self.finalized or not lazy:
                return self._build(function, options)
            self._pending.append(task := PendingTask(_Declaration(self, function, options)))
            return task

    def pending(self) -> dict[str, tuple[Function, Options]]:
        """The function and options of each task that is not built yet, by its name."""
        declarations = filter(None, map(_declaration_of, reversed(self._pending)))
        return {task_name(self._app, *each[1:]): each[1:] for each in declarations}

    def check_flow(self, function: Function, options: Options) -> None:
        """Raises ValueError if the task would give a named rule a second size."""
        if (flow := flow_in(options)) is None:
            return
        if (name := task_name(self._app, function, options)) in self.registry:  # the first one is kept
            self._borrowed.discard(name)
        else:
            self._make_way(name, flow)

    def may_borrow(self, function: Function, options: Options) -> bool:
        """Another app's task is left out if its rules contradict this one's, since the apps are separate."""
        if (flow := flow_in(options)) is None:
            return True
        if (name := task_name(self._app, function, options)) in self.registry:
            return name not in self._borrowed
        if self._contradictions(name, flow):
            return False
        self._borrowed.add(name)
        return True

    def _make_way(self, name: str, flow: object) -> None:
        found = self._contradictions(name, flow)
        if own := [problem for other, problem in found.items() if other not in self._borrowed]:
            raise ValueError(own[0])
        for other in found:
            self._borrowed.remove(other)
            self.registry.pop(other, None)

    def _contradictions(self, name: str, flow: object) -> dict[str, str]:
        from potatoq.app._flow import contradictions

        return contradictions(name, flow, self._flows)

    def _flows(self) -> dict[str, object]:
        """Each task's `flow`, without building any."""
        pending = [each[1:] for each in map(_declaration_of, reversed(self._pending)) if each]
        declared = {
            task_name(self._app, function, options): flow
            for function, options in (*shared_declarations(), *pending)
            if (flow := flow_in(options)) is not None
        }
        return declared | {name: getattr(task, "flow", None) for name, task in list(self.registry.items())}

    def declare_shared(self) -> None:
        """Declare the tasks that belong to every app."""
        for declare in _state.app_finalizers():
            declare(self._app)

    def register(self, task: Task, options: Options) -> None:
        """Add an instance of a class that the project wrote. It replaces a task of the same name."""
        task.bind(self._app)
        task._check_options(options)
        add_autoretry_behaviour(task, **options)
        task._check_prerequisites(options)
        existing = self._app.tasks.get(task.name)
        if (flow := getattr(task, "flow", None)) is not None:
            self._make_way(task.name, flow)
        self._borrowed.discard(task.name)
        if existing is not None:
            _warn_if_different(existing, task, task.name, "The new one replaces it.")
        self.registry[task.name] = task

    def finalize(self, allowed: bool) -> bool:
        """Build every task, and return whether this call was the one that did. Other threads wait."""
        with self._lock:
            if self.finalized:
                return False
            if not allowed:
                raise RuntimeError("Contract breach: app not finalized")
            self.finalized = True
            try:
                self._build_all()
            finally:
                self.complete = True
        return True

    def _build_all(self) -> None:
        _state._apps.add(self._app)
        builtins.register(self._app)
        while self._pending:
            _built(self._pending.pop(0))
        self.declare_shared()
        for task in list(self.registry.values()):
            if not task.__bound__:
                task.bind(self._app)

    def build_pending(self, task: Task, function: Function, options: Options) -> None:
        with self._lock:
            if type(task) is PendingTask:  # unless another thread was first
                self._build(function, options, task)

    def class_of(self, task: Task) -> type[Task]:
        """The class that a pending task is going to have."""
        with self._lock:
            if (declaration := _declaration_of(task)) is None:  # another thread has built it
                return type(task)
            _, function, options = declaration
            name = task_name(self._app, function, options)
            if (existing := self.registry.get(name)) is not None:
                return type(existing)
            members = object.__getattribute__(task, "__dict__")
            if "cls" not in members:
                members["cls"] = task_class(self._app, function, options | {"name": name})
            return cast("type[Task]", members["cls"])

    def _build(self, function: Function, options: Options, pending: Task | None = None) -> Task:
        """Build and register a task, in place of `pending` if given. A taken name keeps its first task."""
        app = self._app
        if not self.finalized and not app.autofinalize:
            raise RuntimeError("Contract breach: app not finalized")
        name = task_name(app, function, options)
        if (existing := self.registry.get(name)) is not None:
            _warn_if_different(existing, function, name, "The first one is kept.")
            if pending is not None:
                _turn_into(pending, existing)
            return existing
        cls = (
            task_class(app, function, options | {"name": name}) if pending is None else self.class_of(pending)
        )
        cls.bind(app)
        task = cls.__new__(cls)
        if pending is not None:
            task = _turn_into(pending, task)
        cls.__init__(task)
        task.__qualname__ = getattr(function, "__qualname__", name)  # type: ignore[attr-defined]
        add_autoretry_behaviour(task)
        self.registry[name] = task
        task._check_prerequisites(options)
        return task

    def add_search(self, packages: Packages, related_name: str | None) -> None:
        self._searches.append((packages, related_name))

    def searches(self, installed: Callable[[], Iterable[str]]) -> Iterator[tuple[Iterable[str], str | None]]:
        """The packages to look for task modules in. A search that fails stays, to be tried again."""
        while self._searches:
            packages, related_name = self._searches[0]
            packages = installed if packages is None else packages
            packages = packages() if callable(packages) else packages
            yield [packages] if isinstance(packages, str) else packages, related_name
            self._searches.pop(0)


class _Declaration(NamedTuple):
    catalog: TaskCatalog
    function: Function
    options: Options


@stock
class PendingTask(Task):
    """A task that is not built yet. At its first use it turns into an instance of its real class."""

    def __init__(self, declaration: _Declaration) -> None:
        object.__setattr__(self, "declaration", declaration)

    def __getattribute__(self, name: str) -> Any:
        # `isinstance` asks for this, and ignores an answer that has meanwhile become the object's own type.
        if name == "__class__" and (declaration := _declaration_of(self)):
            return declaration.catalog.class_of(self)
        return (lambda: False) if name == "__evaluated__" else getattr(_built(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_built(self), name, value)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return _built(self)(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(_built(self))


def _declaration_of(task: Task) -> _Declaration | None:
    """Read without building the task. None once it is built."""
    members: dict[str, _Declaration] = object.__getattribute__(task, "__dict__")
    return members.get("declaration")


def _built(task: Task) -> Task:
    if declaration := _declaration_of(task):
        declaration.catalog.build_pending(task, declaration.function, declaration.options)
    return task


def _turn_into(pending: Task, task: Task) -> Task:
    # The class first: another thread must never see a pending task that has lost its declaration.
    object.__setattr__(pending, "__class__", type(task))
    object.__setattr__(pending, "__dict__", vars(task))
    return pending


def _warn_if_different(existing: Task, new: Task | Function, name: str, consequence: str) -> None:
    """A module that is imported again declares the same task again, which is no clash."""
    first, second = _origin(existing), _origin(new)
    if first != second:
        warnings.warn(
            f"Task name {name!r} is already registered to a different callable: {first}, and now {second}. "
            f"{consequence} Give each a name of its own.",
            DuplicateTaskNameWarning,
            stacklevel=callers_level(),
        )


def _origin(task: Task | Function) -> str:
    maker = getattr(task, "_function", type(task)) if isinstance(task, Task) else task
    return f"{maker.__module__}.{getattr(maker, '__qualname__', type(maker).__qualname__)}"
