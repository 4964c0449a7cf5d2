"""`task_routes`: from a task's name to its send options."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from potatoq.utils.functional import fun_takes_argument
from potatoq.utils.imports import symbol_by_name

if TYPE_CHECKING:
    from potatoq.app.queues import Queues

Options = dict[str, Any]


class MapRoute:
    """A router made of names, glob patterns and regular expressions. An exact name wins."""

    def __init__(self, map: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> None:
        self.map: dict[str, Any] = {}
        self.patterns: dict[re.Pattern[str], Any] = {}
        for key, route in dict(map).items():
            if isinstance(key, re.Pattern):
                self.patterns[key] = route
            elif "*" in key:
                self.patterns[re.compile(fnmatch.translate(key))] = route
            else:
                self.map[key] = route

    def __call__(self, name: str, *args: Any, **kwargs: Any) -> Options | None:
        matches = (route for pattern, route in self.patterns.items() if pattern.match(name))
        route = self.map[name] if name in self.map else next(matches, None)
        return None if route is None else _as_options(route)


def _as_options(route: Any) -> Options:
    return dict(route) if isinstance(route, Mapping) else {"queue": route}


def prepare(routes: Any) -> list[Any]:
    """The routers that a `task_routes` value stands for."""
    if routes is None:
        return []
    return [_router(each) for each in (routes if isinstance(routes, list | tuple) else [routes])]


def _router(router: Any) -> Any:
    if isinstance(router, Mapping | list | tuple):
        return MapRoute(router)
    router = symbol_by_name(router)
    return router() if isinstance(router, type) else router


class Router:
    def __init__(self, routes: list[Any], queues: Queues, default_queue: str) -> None:
        self.routes = routes
        self.queues = queues
        self._default_queue = default_queue
        self._by_name: dict[str, Options | None] | None = None
        if all(type(router) is MapRoute for router in routes):
            self._by_name = {}

    def lookup_route(
        self, name: str, args: Any = None, kwargs: Any = None, options: Any = None, task_type: Any = None
    ) -> Options | None:
        if self._by_name is not None and name in self._by_name:
            return self._by_name[name]
        answers = (self.query_router(router, name, args, kwargs, options, task_type) for router in self.routes)
        route = next((_as_options(answer) for answer in answers if answer is not None), None)
        if self._by_name is not None:
            self._by_name[name] = route
        return route

    def query_router(self, router: Any, task: str, args: Any, kwargs: Any, options: Any, task_type: Any) -> Any:
        if not hasattr(router, "route_for_task"):
            return router(task, args, kwargs, options, task=task_type)
        if fun_takes_argument("options", router.route_for_task, 4):
            return router.route_for_task(task, args, kwargs, options)
        return router.route_for_task(task, args, kwargs)

    def apply(self, options: Options, name: str, args: Any, kwargs: Any, task_type: Any) -> Options:
        """The options, with the route's filling in those that are unset."""
        route = self.lookup_route(name, args, kwargs, options, task_type)
        if not route:
            return options
        return route | {key: value for key, value in options.items() if value is not None}

    def route(self, options: Options, name: str, args: Any = (), kwargs: Any = None, task_type: Any = None) -> Options:
        """As `apply`, with `queue` always set, to a kombu Queue."""
        return self.expand_destination(
            {"queue": self._default_queue} | self.apply(options, name, args, kwargs or {}, task_type)
        )

    def expand_destination(self, route: Any) -> Options:
        options = _as_options(route)
        if isinstance(options.get("queue"), str):
            options["queue"] = self.queues[options["queue"]]
        return options
