"""Questions for workers. Each gives a reply by worker name, or None if no worker answered."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from potatoq._state import app_or_default
from potatoq.exceptions import DuplicateNodenameWarning
from potatoq.utils.text import pluralize


def flatten_reply(reply: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """`[{"a": 1}, {"b": 2}]` as `{"a": 1, "b": 2}`."""
    answers = [pair for each in reply for pair in each.items()]
    if twice := sorted(name for name, count in Counter(name for name, _ in answers).items() if count > 1):
        warnings.warn(
            f"Received multiple replies from node {pluralize(len(twice), 'name')}: {', '.join(twice)}.\n"
            "Give each worker a name of its own with -n.",
            DuplicateNodenameWarning,
            stacklevel=2,
        )
    return dict(answers)


class Inspect:
    app: Any = None

    def __init__(
        self,
        destination: Any = None,
        timeout: float | None = 1.0,
        callback: Callable[[Any], Any] | None = None,
        connection: Any = None,
        app: Any = None,
        limit: int | None = None,
        pattern: str | None = None,
        matcher: str | None = None,
    ) -> None:
        self.app = app_or_default(app or self.app)
        self.destination = destination
        self.timeout = timeout
        self.callback = callback
        self.connection = connection
        self.limit = limit
        self.pattern = pattern
        self.matcher = matcher

    def _request(self, command: str, /, **arguments: Any) -> Any:
        replies = self.app.control.broadcast(
            command,
            arguments=arguments,
            destination=self.destination,
            callback=self.callback,
            connection=self.connection,
            limit=self.limit,
            timeout=self.timeout,
            reply=True,
            pattern=self.pattern,
            matcher=self.matcher,
        )
        by_name = flatten_reply(replies or ())
        if self.pattern:  # a Celery worker answers if it is given no matcher
            from kombu.matcher import match

            return {
                name: by_name[name] for name in by_name if match(name, self.pattern, self.matcher)
            } or None
        return by_name or None

    def ping(self, destination: Any = None) -> Any:
        if destination:
            self.destination = destination
        return self._request("ping")

    def active(self, safe: bool | None = None) -> Any:
        """Running tasks. With `safe`, arguments are given as the text that logs show."""
        return self._request("active", safe=safe)

    def reserved(self, safe: bool | None = None) -> Any:
        """Tasks that are taken and have not started."""
        return self._request("reserved", **({"safe": safe} if safe else {}))

    def scheduled(self, safe: bool | None = None) -> Any:
        """Tasks that wait for their ETA."""
        return self._request("scheduled", **({"safe": safe} if safe else {}))

    def query_task(self, *ids: Any) -> Any:
        given_as_list = len(ids) == 1 and isinstance(ids[0], list | tuple)
        return self._request("query_task", ids=ids[0] if given_as_list else ids)

    def revoked(self) -> Any:
        return self._request("revoked")

    def registered(self, *taskinfoitems: str) -> Any:
        """Task names, each followed by those of the named attributes that are set."""
        return self._request("registered", taskinfoitems=taskinfoitems)

    registered_tasks = registered

    def active_queues(self) -> Any:
        return self._request("active_queues")

    def stats(self) -> Any:
        return self._request("stats")

    def conf(self, with_defaults: bool = False) -> Any:
        return self._request("conf", with_defaults=with_defaults)

    def report(self) -> Any:
        return self._request("report")

    def clock(self) -> Any:
        return self._request("clock")

    def hello(self, from_node: str, revoked: Any = None) -> Any:
        return self._request("hello", from_node=from_node, revoked=revoked)

    def memsample(self) -> Any:
        return self._request("memsample")

    def memdump(self, samples: int = 10) -> Any:
        return self._request("memdump", samples=samples)

    def objgraph(self, type: str = "Request", n: int = 200, max_depth: int = 10) -> Any:
        return self._request("objgraph", num=n, max_depth=max_depth, type=type)
