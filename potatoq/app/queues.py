"""The queues an app knows, and those its worker consumes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from potatoq.app.settings import Settings
from potatoq.brokers.ports.queues import QueueSpec
from potatoq.exceptions import QueueNotFound
from potatoq.utils.text import str_to_list


class Queues(Mapping[str, Any]):
    """`app.amqp.queues`: kombu Queues by name. Inside potatoq a queue is a QueueSpec, which needs no kombu."""

    def __init__(self, conf: Settings) -> None:
        self._conf = conf
        self._specs: dict[str, QueueSpec] = {}
        self._aliases: dict[str, str] = {}
        self._selected: dict[str, None] | None = None
        declared = conf.task_queues or ()
        if isinstance(declared, Mapping):
            for name, queue in declared.items():
                self.add(name, **queue) if isinstance(queue, Mapping) else self.add(queue)
        else:
            for queue in declared:
                self.add(queue)
        if not self._specs:
            name = conf.task_default_queue
            self._specs[name] = self._plain(name, *self._default_binding(), conf.task_default_queue_type)
        self._declared = list(self._specs)

    def _default_binding(self) -> tuple[str, str, str]:
        conf = self._conf
        name = conf.task_default_queue
        return conf.task_default_exchange or name, conf.task_default_exchange_type, conf.task_default_routing_key or name

    def _plain(self, name: str, exchange: str, exchange_type: str, key: str, queue_type: str) -> QueueSpec:
        arguments: dict[str, Any] = {"x-queue-type": "quorum"} if queue_type == "quorum" else {}
        if self._conf.task_queue_max_priority is not None:
            arguments["x-max-priority"] = self._conf.task_queue_max_priority
        return QueueSpec(name, exchange, exchange_type, key, tuple(arguments.items()))

    def add(self, queue: Any, **options: Any) -> Any:
        """Add a kombu Queue, or make one from a name and options."""
        from kombu import Exchange, Queue

        exchange, exchange_type, routing_key = self._default_binding()
        if isinstance(queue, str):
            options.setdefault("routing_key", options.get("binding_key") or queue)
            queue = Queue.from_dict(queue, **options)
        if not queue.bindings and not (queue.exchange and queue.exchange.name):
            queue.exchange = Exchange(exchange, exchange_type)
        queue.routing_key = queue.routing_key or routing_key
        if self._conf.task_queue_max_priority is not None:
            queue.queue_arguments = {"x-max-priority": self._conf.task_queue_max_priority, **(queue.queue_arguments or {})}
        bound_to = queue.exchange or Exchange("")
        arguments = tuple((queue.queue_arguments or {}).items())
        self._specs[queue.name] = QueueSpec(queue.name, bound_to.name, bound_to.type, queue.routing_key, arguments, queue)
        if queue.alias:
            self._aliases[queue.alias] = queue.name
        return queue

    def spec(self, queue: Any) -> QueueSpec:
        """By name or kombu Queue, made on first use if the app allows that."""
        if not isinstance(queue, str):
            if queue.name not in self._specs:
                self.add(queue)
            return self._specs[queue.name]
        name = self._aliases.get(queue, queue)
        if name not in self._specs:
            conf = self._conf
            if not conf.task_create_missing_queues:
                raise QueueNotFound(f"Queue {name!r} missing from task_queues")
            exchange_type = conf.task_create_missing_queue_exchange_type or "direct"
            self._specs[name] = self._plain(name, name, exchange_type, name, conf.task_create_missing_queue_type)
        return self._specs[name]

    def bound_to(self, exchange: str, routing_key: str) -> list[QueueSpec]:
        """What an exchange would do with a key, for brokers that have none."""
        return [
            spec
            for spec in self._specs.values()
            if any(name == exchange and _routes(kind, key, routing_key) for name, kind, key in _bindings(spec))
        ]

    def select(self, include: str | Iterable[str] | None) -> None:
        if include:
            self._selected = {self.spec(name).name: None for name in str_to_list(include)}

    def select_add(self, queue: Any, **options: Any) -> Any:
        name = self.add(queue, **options).name if options else self.spec(queue).name
        self._selected = dict.fromkeys([*self._consumed_names(), name])
        return self[name]

    def deselect(self, exclude: str | Iterable[str] | None) -> None:
        dropped = {self._aliases.get(name, name) for name in str_to_list(exclude or ())}
        self._selected = {name: None for name in self._consumed_names() if name not in dropped}

    def _consumed_names(self) -> list[str]:
        return list(self._declared if self._selected is None else self._selected)

    def consumed(self) -> list[QueueSpec]:
        return [self._specs[name] for name in self._consumed_names()]

    @property
    def consume_from(self) -> dict[str, Any]:
        return {name: self[name] for name in self._consumed_names()}

    def __getitem__(self, name: str) -> Any:
        from kombu import Exchange, Queue

        spec = self.spec(name)
        exchange = Exchange(spec.exchange, spec.exchange_type)
        return spec.entity or Queue(spec.name, exchange, spec.routing_key, queue_arguments=dict(spec.arguments) or None)

    def __contains__(self, name: object) -> bool:
        return name in self._specs

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)


def _bindings(spec: QueueSpec) -> Iterator[tuple[str, str, str]]:
    yield spec.exchange, spec.exchange_type, spec.routing_key
    for binding in spec.entity.bindings if spec.entity else ():
        yield binding.exchange.name, binding.exchange.type, binding.routing_key


def _routes(exchange_type: str, binding_key: str, routing_key: str) -> bool:
    if exchange_type != "topic":
        return exchange_type == "fanout" or binding_key == routing_key
    wildcards = {"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}
    pattern = "".join(wildcards.get(word) or re.escape(f".{word}") for word in binding_key.split("."))
    return re.fullmatch(pattern, f".{routing_key}") is not None
