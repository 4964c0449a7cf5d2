"""Sending a task: route it, compose it, encode it, and hand it to the outbox."""

from __future__ import annotations

import itertools
import os
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import msgspec

from potatoq import signals
from potatoq._state import get_current_worker_task
from potatoq.app import routes
from potatoq.app.compose import Draft
from potatoq.app.outbox import Outbox, collecting, patiently
from potatoq.app.queues import Queues
from potatoq.brokers import kind_of
from potatoq.brokers.ports.queues import Outgoing, QueueSpec
from potatoq.exceptions import MessageError, QueueNotFound
from potatoq.protocol import serializers
from potatoq.protocol.envelope import Message, PlainMessage
from potatoq.protocol.task import to_protocol_1
from potatoq.utils import uuid

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.app.task import Task

_BROKERS_WITHOUT_EXCHANGES = ("sqlite", "postgres", "memory")


class _DeliveryTags:
    """Unique and shaped like UUIDs, at a fraction of their cost."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.prefix, self.serial = uuid()[:24], itertools.count(10**11)


_tags = _DeliveryTags()


class Destination(msgspec.Struct, frozen=True):
    queues: tuple[QueueSpec, ...]
    exchange: str
    routing_key: str


class Publisher:
    def __init__(self, app: Celery) -> None:
        self.app = app
        self.outbox = Outbox(app)
        self._conf_version: int | None = None
        self._queue_settings: tuple[Any, ...] | None = None

    def refresh(self) -> None:
        """Work out what depends only on the settings, if they have changed."""
        conf = self.app.conf
        if self._conf_version == conf.version:
            return
        # Rebuilding the queues drops a worker's choice among them, so only their own settings do it.
        queue_settings = (conf.task_queues, conf.task_default_queue, conf.task_default_exchange)
        queue_settings += (conf.task_default_routing_key, conf.task_queue_max_priority)  # type: ignore[assignment]
        if queue_settings != self._queue_settings:
            self._queues, self._queue_settings = Queues(conf), queue_settings
        self._router = routes.Router(routes.prepare(conf.task_routes), self._queues, conf.task_default_queue)
        self._destinations: dict[Any, Destination] = {}
        self._encoders: dict[str | None, serializers.Encoder] = {}
        self._compression = conf.task_compression
        self._priority = conf.task_default_priority or 0
        self._delivery_mode = {"transient": 1, "persistent": 2}.get(mode := conf.task_default_delivery_mode, mode)
        self._protocol_1 = conf.task_protocol == 1
        self._sent_events = conf.task_send_sent_event
        self._conf_version = conf.version

    @property
    def queues(self) -> Queues:
        self.refresh()
        return self._queues

    @property
    def router(self) -> routes.Router:
        self.refresh()
        return self._router

    def encoder(self, serializer: str | None) -> serializers.Encoder:
        self.refresh()
        if serializer not in self._encoders:
            self._encoders[serializer] = serializers.encoder(serializer or self.app.conf.task_serializer)
        return self._encoders[serializer]

    def collect(self) -> AbstractContextManager[list[Outgoing]]:
        """Inside this block nothing is sent. The messages go to the list instead."""
        return collecting(self.outbox)

    def patiently(self) -> AbstractContextManager[None]:
        """Inside this block a worker's sends wait out a broker outage."""
        return patiently()

    def route(self, name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> dict[str, Any]:
        """The options that a send would end up with, for a process that lacks this app's tasks and routes."""
        task = self.app.tasks.get(name)
        if task is not None:
            options = {"serializer": task.serializer, "ignore_result": task.ignore_result} | task._send_options | options
        options = self.router.apply(options, name, args, kwargs, task)
        return options | {"queue": self._queues.spec(options.get("queue") or self.app.conf.task_default_queue).name}

    def send(self, name: str, args: Any, kwargs: Any, task: Task | None, options: dict[str, Any]) -> Any:
        app = self.app
        if self._conf_version != app.conf.version:
            self.refresh()
        if self._router.routes or "router" in options:
            options = (options.get("router") or self._router).apply(
                options, options.get("route_name") or name, args, kwargs, task
            )
        get = options.get
        task_id = get("task_id") or uuid()
        backend = app.backend if task is None else task.backend
        properties = {
            "correlation_id": task_id,
            "reply_to": getattr(backend, "reply_to", None) or app.thread_oid,
            "delivery_mode": self._delivery_mode,
            "priority": self._priority,
        }
        draft = Draft(name, task_id, args, kwargs, task and task.ignore_result, properties)  # type: ignore[arg-type]
        parent = get_current_worker_task()
        if parent is not None:
            self._descend(draft, parent)
        if options:
            draft.apply(options, app)
        ignored = draft.headers["ignore_result"]
        if not ignored:
            backend.on_task_call(get("producer"), task_id)
        self._publish(name, draft, get("serializer") or (task and task.serializer), options)  # type: ignore[arg-type]
        result = (get("result_cls") or (task or app).AsyncResult)(task_id)
        if ignored:
            result.ignored = True
        if parent is not None and get("add_to_parent", True):
            parent.add_trail(result)
        return result

    def _descend(self, draft: Draft, parent: Task) -> None:
        request = parent.request
        draft.headers.update(root_id=request.root_id or request.id, parent_id=request.id)
        if self.app.conf.task_inherit_parent_priority:
            draft.properties["priority"] = (request.delivery_info or {}).get("priority") or self._priority

    def _publish(self, name: str, draft: Draft, serializer: str | None, options: dict[str, Any]) -> None:
        to = self._destination(options) if options or None not in self._destinations else self._destinations[None]
        headers, properties = draft.headers, draft.properties
        body: Any = (draft.args, draft.kwargs, draft.embed)
        if self._protocol_1:
            headers, body = to_protocol_1(headers, *body)
        if signals.before_task_publish.receivers:
            draft.plain = False
            self._announce(name, body, headers, properties, to, options)
        try:
            content_type, encoding, data = (self._encoders.get(serializer) or self.encoder(serializer))(body)
        except Exception as error:
            error.add_note(f"while encoding the arguments of task {name!r}")
            raise
        if len(data) > serializers.MAX_BODY_BYTES:
            raise MessageError(
                f"The arguments of task {name!r} take {len(data):,} bytes, over the limit of "
                f"{serializers.MAX_BODY_BYTES:,}. Store the data elsewhere and pass its key."
            )
        if compression := options.get("compression") or self._compression:
            data, headers["compression"] = serializers.compress(data, compression)
        properties["delivery_info"] = {"exchange": to.exchange, "routing_key": to.routing_key}
        properties["delivery_tag"] = f"{_tags.prefix}{next(_tags.serial)}"
        message = (PlainMessage if draft.plain else Message)(data, content_type, encoding, headers, properties)
        on_sent = None
        if self._sent_events or signals.after_task_publish.receivers or signals.task_sent.receivers:
            on_sent = lambda: self._confirm(name, body, headers, draft, to)  # noqa: E731
        self.outbox.put([Outgoing(queue, message, draft.due) for queue in to.queues], options, on_sent)

    def _destination(self, options: dict[str, Any]) -> Destination:
        queue, exchange, routing_key = options.get("queue"), options.get("exchange"), options.get("routing_key")
        if exchange or routing_key or not isinstance(queue, str | None):
            return self._resolve(queue, getattr(exchange, "name", exchange), routing_key, options.get("exchange_type"))
        if queue not in self._destinations:
            self._destinations[queue] = self._resolve(queue, None, None, None)
        return self._destinations[queue]

    def _resolve(self, queue: Any, exchange: str | None, routing_key: str | None, kind: str | None) -> Destination:
        spec = self._queues.spec(queue or self.app.conf.task_default_queue)
        if (kind or spec.exchange_type) == "direct" and not (exchange and routing_key):
            return Destination((spec,), "", spec.name)
        exchange, routing_key = exchange or spec.exchange, routing_key or spec.routing_key
        if kind_of(self.app.broker_url(write=True)) not in _BROKERS_WITHOUT_EXCHANGES:
            return Destination((spec,), exchange, routing_key)
        if not (bound := self._queues.bound_to(exchange, routing_key)):
            raise QueueNotFound(f"No queue in task_queues is bound to exchange {exchange!r} by {routing_key!r}")
        return Destination(tuple(bound), exchange, routing_key)

    def _announce(
        self, name: str, body: Any, headers: Any, properties: Any, to: Destination, options: dict[str, Any]
    ) -> None:
        signals.before_task_publish.send(
            name,
            body=body,
            exchange=to.exchange,
            routing_key=to.routing_key,
            declare=options.get("declare") or [self._queues[queue.name] for queue in to.queues],
            headers=headers,
            properties=properties,
            retry_policy=self.outbox.retry_policy(options),
        )

    def _confirm(self, name: str, body: Any, headers: Any, draft: Draft, to: Destination) -> None:
        route = {"exchange": to.exchange, "routing_key": to.routing_key}
        signals.after_task_publish.send(name, body=body, headers=headers, **route)
        sent = draft.headers
        signals.task_sent.send(
            name, task_id=sent["id"], task=name, args=draft.args, kwargs=draft.kwargs, eta=sent["eta"], taskset=sent["group"]
        )
        if self._sent_events:
            fields = {key: sent[key] for key in ("root_id", "parent_id", "retries", "eta", "expires")}
            fields.update(route, queue=to.queues[0].name, args=sent["argsrepr"], kwargs=sent["kwargsrepr"])
            with self.app.events.default_dispatcher() as dispatcher:
                dispatcher.send("task-sent", uuid=sent["id"], name=name, **fields)
