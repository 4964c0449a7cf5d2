"""`self.request`: what a running task knows about its call."""

from __future__ import annotations

from typing import Any

from potatoq.protocol.envelope import Message
from potatoq.protocol.serializers import Decoder
from potatoq.protocol.task import custom_headers, read_task
from potatoq.utils import cached_property


class Context:
    """Every header of the message is an attribute, and more may be set."""

    __slots__ = ("__dict__", "__weakref__", "_sent_headers")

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
    logfile: Any = None
    loglevel: Any = None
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

    def __init__(self, *args: Any, **kwargs: Any) -> None:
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
        request._sent_headers = headers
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
        return request

    _sent_headers: dict[str, Any]

    @cached_property
    def headers(self) -> Any:
        """The sender's own headers, or None."""
        return custom_headers(getattr(self, "_sent_headers", {})) or None

    @cached_property
    def children(self) -> list[Any]:
        return []

    def update(self, *args: Any, **kwargs: Any) -> None:
        changes = dict(*args, **kwargs)
        if "timelimit" in changes:
            self.time_limit, self.soft_time_limit = changes["timelimit"] or (None, None)
        vars(self).update(changes)

    def clear(self) -> None:
        vars(self).clear()

    def get(self, key: str, default: Any = None) -> Any:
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
            headers=dict(self.headers or {}),
            reply_to=self.reply_to,
            replaced_task_nesting=self.replaced_task_nesting,
            origin=self.origin,
        )
        if self.stamps:
            options.update(self.stamps, stamped_headers=self.stamped_headers)
        return options

    def __repr__(self) -> str:
        return f"<Context: {vars(self) | {'headers': self.headers}!r}>"
