"""`self.request`: what a running task knows about its call."""

from __future__ import annotations

from typing import Any

from potatoq.core.support.properties import cached_property
from potatoq.core.wire.envelope import Message
from potatoq.core.wire.serializers import JSON, Decoder
from potatoq.core.wire.task import SNOOZES_HEADER, custom_headers, read_task

# RabbitMQ adds these to a dead-lettered message, and would drop a retry that kept them as a cycle.
_DEATH_HEADERS = ("x-death", "x-first-death-", "x-last-death-")

# A header by one of these names is found only in `headers`.
_OWN_NAMES = frozenset(
    {
        "get",
        "update",
        "children",
        "for_call",
        "as_execution_options",
        "batch",
        "batch_error",
        "batch_revoked",
        "sent_arguments",
    }
)


class Context:
    """Every header of the message is an attribute, and more may be set."""

    __slots__ = ("__dict__", "__weakref__", "_content_type", "_sent_headers")

    id: Any = None
    task: Any = None
    args: Any = None
    kwargs: Any = None
    retries: int = 0
    eta: Any = None
    expires: Any = None
    timelimit: Any = None
    time_limit: float | None = None
    soft_time_limit: float | None = None
    ignore_result: bool | None = False
    shadow: str | None = None
    origin: str | None = None
    hostname: str | None = None
    called_directly: bool = True
    is_eager: bool = False
    logfile: object = None
    loglevel: int | str | None = None
    utc: bool | None = None

    root_id: str | None = None
    parent_id: str | None = None
    group: str | None = None
    group_index: int | None = None
    taskset: str | None = None
    callbacks: Any = None
    errbacks: Any = None
    chain: Any = None
    chord: Any = None
    replaced_task_nesting: int = 0
    stamped_headers: Any = None
    stamps: Any = None

    properties: Any = None
    delivery_info: Any = None
    correlation_id: str | None = None
    reply_to: str | None = None

    # True while a task's own `__call__` has yet to reach `Task.__call__`, which must then keep this request.
    in_custom_call: bool = False
    # True once `retry` has met the `max_retries` given to it, which `autoretry_for` must then respect.
    out_of_retries: bool = False
    # True once its job has found that it is cancelled.
    found_cancelled: bool = False
    # Under `Batch`: the requests of its calls, and its own arguments while the function is given those.
    batch: list[Context] | None = None
    batch_error: BaseException | None = None  # of a call that failed in its batch
    batch_revoked: bool = False  # of a call that has ended as revoked, however its batch ends
    sent_arguments: tuple[Any, Any] | None = None

    def __init__(self, *args: Any, **kwargs: object) -> None:
        self.update(*args, **kwargs)
        if vars(self).get("headers") is None:
            unknown = {key: value for key, value in vars(self).items() if not hasattr(Context, key)}
            self.headers = custom_headers(unknown) or None

    @classmethod
    def from_message(cls, message: Message, decoder: Decoder, hostname: str | None) -> Context:
        headers, args, kwargs, embed = read_task(message, decoder)
        properties = message.properties
        route = properties.get("delivery_info") or {}
        hard, soft = headers.get("timelimit") or (None, None)
        request = cls.__new__(cls)
        request._sent_headers, request._content_type = headers, message.content_type
        request.__dict__ = {
            **headers,
            "args": args,
            "kwargs": kwargs,
            "callbacks": embed.get("callbacks"),
            "errbacks": embed.get("errbacks"),
            "chain": embed.get("chain"),
            "chord": embed.get("chord"),
            "time_limit": hard,
            "soft_time_limit": soft,
            "hostname": hostname,
            "called_directly": False,
            "is_eager": False,
            "properties": properties,
            "reply_to": properties.get("reply_to"),
            "correlation_id": properties.get("correlation_id"),
            "delivery_info": {
                "exchange": route.get("exchange"),
                "routing_key": route.get("routing_key"),
                "priority": properties.get("priority"),
                "redelivered": route.get("redelivered", False),
            },
        }
        if not headers.keys().isdisjoint(_OWN_NAMES):
            request.__dict__ = {
                name: value for name, value in vars(request).items() if name not in _OWN_NAMES
            }
        return request

    _content_type: str | None
    _sent_headers: dict[str, object]

    def for_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Context:
        """The request of a plain call, made while this one is the task's."""
        request = Context.__new__(Context)
        request.__dict__ = vars(self) | {"args": args, "kwargs": kwargs, "headers": self.headers}
        return request

    @cached_property
    def headers(self) -> Any:
        """The sender's own headers, or None."""
        return custom_headers(getattr(self, "_sent_headers", {})) or None

    @cached_property
    def children(self) -> list[Any]:
        return []

    def update(self, *args: Any, **kwargs: object) -> None:
        changes = dict(*args, **kwargs)
        if "timelimit" in changes:
            self.time_limit, self.soft_time_limit = changes["timelimit"] or (None, None)
        vars(self).update(changes)

    def clear(self) -> None:
        vars(self).clear()

    def get(self, key: str, default: object = None) -> Any:
        return getattr(self, key, default)

    def as_execution_options(self) -> dict[str, Any]:
        """The options that would send this call again."""
        same_name = ("root_id", "parent_id", "group_index", "shadow", "chord", "chain", "expires", "retries")
        options = {name: getattr(self, name) for name in same_name}
        options.update(
            task_id=self.id,
            group_id=self.group,
            link=self.callbacks,
            link_error=self.errbacks,
            soft_time_limit=self.soft_time_limit,
            time_limit=self.time_limit,
            headers={
                key: value
                for key, value in (self.headers or {}).items()
                if not key.startswith(_DEATH_HEADERS)
            },
            reply_to=self.reply_to,
            replaced_task_nesting=self.replaced_task_nesting,
            origin=self.origin,
        )
        if self.stamps and self.stamped_headers:
            options |= {name: self.stamps[name] for name in self.stamped_headers if name in self.stamps}
            options["stamped_headers"] = self.stamped_headers
        return options

    @cached_property
    def snoozes(self) -> int:
        count = (self.headers or {}).get(SNOOZES_HEADER)
        return count if type(count) is int else 0

    def _argument_options(self) -> dict[str, object]:
        """The options that the same arguments need again: how they are encoded, and what hides them."""
        options = {name: self.get(name) for name in ("argsrepr", "kwargsrepr", "compression")}
        if (content_type := getattr(self, "_content_type", JSON)) != JSON:
            from kombu.serialization import registry

            options["serializer"] = registry.type_to_name.get(content_type)
        return {name: value for name, value in options.items() if value}

    def __repr__(self) -> str:
        return f"<Context: {vars(self) | {'headers': self.headers}!r}>"
