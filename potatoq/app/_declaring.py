"""Turning functions into tasks: `@app.task` and `@shared_task`."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from potatoq import _state
from potatoq._state import connect_on_app_finalize, get_current_app
from potatoq.app.autoretry import IN_PLACE_OF, with_celerys_options
from potatoq.app.task import Task
from potatoq.core.send.options import callers_level, is_own_option
from potatoq.core.support.functions import annotations_of
from potatoq.exceptions import CDeprecationWarning
from potatoq.local import Proxy

if TYPE_CHECKING:
    from potatoq.app._decorators import PeriodicDecorator, TaskDecorator
    from potatoq.app.base import Celery

Function = Callable[..., object]
Options = dict[str, Any]

_ROUTING_OPTIONS = ("queue", "exchange", "exchange_type", "routing_key", "delivery_mode", "priority")


def task_name(app: Celery, function: Function, options: Options) -> str:
    return options.get("name") or app.gen_task_name(function.__name__, function.__module__)


def task_class(app: Celery, function: Function, options: Options) -> type[Task]:
    base, bind = options.pop("base", None) or app.Task, options.pop("bind", False)
    run = function
    if options.pop("pydantic", False):
        from potatoq.app._pydantic import with_models

        run = with_models(app, task_name(app, function, options), function, bind, options)
    members = {
        "run": run if bind else staticmethod(run),
        "__wrapped__": run if bind else staticmethod(run),
        "__header__": app.type_checker(function, bound=bind),
        "__doc__": function.__doc__,
        "__module__": function.__module__,
        "__annotations__": annotations_of(function),
        "_function": staticmethod(function),
        "_decorated": True,
    }
    cls: type[Task] = type(function.__name__, (base,), members | options)
    cls._check_options(options.keys() - _apply_max_attempts(cls, options) - {"max_attempts"})
    return cls


def _apply_max_attempts(cls: type[Task], options: Options) -> set[str]:
    """Returns the options that it has dealt with.

    To Celery these are plain attributes, so the project may have a use for them, and a bad one is no error.
    """
    if options.get("max_attempts") is None or is_own_option(cls.__mro__[1], "max_attempts"):
        return set()
    own = {name for name in ("timeout", "backoff") if is_own_option(cls, name)}
    given = {name: value for name, value in options.items() if name not in own}
    try:
        implied = with_celerys_options(cls.name, given)
    except ValueError as error:
        cls._warn_of_option(f"{error} So max_attempts has no effect.")
        return set()
    for name in implied.keys() - given.keys():
        setattr(cls, name, implied[name])
    return set(IN_PLACE_OF)


def _warn_of_routing_options(options: Options) -> None:
    for option in filter(options.get, _ROUTING_OPTIONS):
        warnings.warn(
            f"The {option!r} task attribute is deprecated in Celery 5.7. Use task_routes instead.",
            CDeprecationWarning,
            stacklevel=callers_level(),
        )


def _check_flow(function: Function, options: Options) -> Options:
    """A task is built at its first use, and a mistake in its rules is to show before that."""
    if options.get("flow") is not None:
        from potatoq.app._flow import check

        check(function, options)
    return options


def flow_in(options: Options) -> object:
    return options.get("flow", getattr(options.get("base"), "flow", None))


def shared_declarations() -> list[tuple[Function, Options]]:
    """Those of `@shared_task` that have flow rules, the latest first."""
    return [
        found for each in reversed(_state.app_finalizers()) if (found := getattr(each, "with_flow", None))
    ]


def _check_shared_flow(function: Function, options: Options) -> None:
    """Before any app has the task. The current app is asked too, though it may not be finalized yet."""
    for app in {*_state._apps, get_current_app()}:
        cast("Celery", app)._catalog.check_flow(function, options)


def decorator_for(args: tuple[object, ...], options: Options, declare: Callable[..., Task]) -> object:
    """Serve `@task`, `@task(...)` and `@task("name", ...)` alike."""
    match args:
        case ():
            return lambda function: decorator_for((function,), dict(options), declare)
        case (str(name),):
            options = with_celerys_options(name, options | {"name": name})
            return lambda function: declare(function, _check_flow(function, dict(options)))
        case (function,) if callable(function):
            _warn_of_routing_options(options)
            return declare(function, _check_flow(function, options))
        case (_,):
            raise TypeError("argument 1 to @task() must be a callable or a name")
    raise TypeError(f"@task() takes exactly 1 argument ({len(args)} given)")


def declares_tasks(decorator: Function) -> TaskDecorator:
    """Give a decorator the signature that tells type checkers what task it makes of a function."""
    return cast("TaskDecorator", decorator)


def declares_periodic_tasks(decorator: Function) -> PeriodicDecorator:
    return cast("PeriodicDecorator", decorator)


@declares_tasks
def shared_task(*args: object, **options: object) -> object:
    """Declare a task on every app. The name that is returned stands for the current app's."""
    return decorator_for(args, options, _share)


def _share(function: Function, options: Options) -> Task:
    if type(function) is Proxy:
        raise TypeError("@shared_task was applied more than once to the same function. Remove one.")

    def declare(app: Celery) -> Task:
        return app._declare_task(function, options | {"shared": False})

    # A module is imported once, so its tasks must outlast the test that happened to import it.
    vars(declare)["module_level"] = "<locals>" not in getattr(function, "__qualname__", "")
    if flow_in(options) is not None:
        _check_shared_flow(function, options)
        vars(declare)["with_flow"] = function, options
    connect_on_app_finalize(declare)
    for app in list(_state._apps):
        declare(cast("Celery", app))
    names: weakref.WeakKeyDictionary[Celery, str] = weakref.WeakKeyDictionary()

    def find() -> Task:
        app = cast("Celery", get_current_app())
        if (name := names.get(app)) is None:
            name = names[app] = task_name(app, function, options)
        return app.tasks[name]

    return cast(Task, Proxy(find))
