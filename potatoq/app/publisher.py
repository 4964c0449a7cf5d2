"""Sending a task: route it, compose it, encode it, and hand it to the outbox."""

from __future__ import annotations

import itertools
import os
from contextlib import AbstractContextManager
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from potatoq import signals
from potatoq._state import current_call, get_current_worker_task
from potatoq.app import routes
from potatoq.app.compose import Draft, extra_properties, sent_event
from potatoq.app.destinations import Destination, Destinations
from potatoq.app.outbox import Outbox, collecting, patiently
from potatoq.brokers.ports.queues import Outgoing
from potatoq.exceptions import MessageError
from potatoq.protocol import serializers
from potatoq.protocol.envelope import Message, PlainMessage
from potatoq.protocol.task import SENT_HEADER, due_time, task_fields, to_protocol_1
from potatoq.utils import uuid

if TYPE_CHECKING:
    from potatoq.app.amqp import task_message
    from potatoq.app.base import Celery
    from potatoq.app.queues import Queues
    from potatoq.app.task import Task

Options = dict[str, Any]

_DELIVERY_MODES = {"transient": 1, "persistent": 2}


class _DeliveryTags:
    """Unique and shaped like UUIDs, at a fraction of their cost."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.prefix, self.serial = uuid()[:24], itertools.count(10**11)


_tags = _DeliveryTags()


class Publisher:
    def __init__(self, app: Celery) -> None:
        self.app = app
        self.outbox = Outbox(app)
        self._conf_version: int | None = None

    def forget_settings(self) -> None:
        self._conf_version = None

    def refresh(self) -> None:
        """Work out what depends only on the settings, if they have changed."""
        conf = self.app.conf
        conf.finalize()
        if self._conf_version == (version := conf.version):
            return
        amqp = self.app.amqp
        self._router = amqp.router
        self._routes = type(self._router) is not routes.Router or bool(self._router.routes)
        self._destinations = Destinations(self.app, amqp.queues)
        self._repr_limits = amqp.repr_limits()
        self._customized = amqp.is_customized
        self._encoders: dict[str | None, serializers.Encoder] = {}
        self._compression = conf.task_compression
        self._priority = conf.task_default_priority or 0
        self._delivery_mode = _DELIVERY_MODES.get(mode := conf.task_default_delivery_mode, mode)
        self._protocol_1 = conf.task_protocol == 1
        self._sent_events = conf.task_send_sent_event
        self._conf_version = version

    @property
    def queues(self) -> Queues:
        return self.app.amqp.queues  # type: ignore[no-any-return]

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

    def route(self, name: str, args: Any, kwargs: Any, options: Options) -> Options:
        """The options that a send would end up with, for a process that lacks this app's tasks and routes."""
        self.refresh()
        if (task := self.app.tasks.get(name)) is not None:
            own = {"serializer": task.serializer, "ignore_result": task.ignore_result}
            options = own | task._send_options | options
        options = self._routed(name, args, kwargs, task, options)
        return options | {"queue": self._destinations.find(options).queues[0].name}

    def _routed(self, name: str, args: Any, kwargs: Any, task: Task | None, options: Options) -> Options:
        router = options.get("router") or self._router
        route: Any = router.apply if type(router) is routes.Router else router.route
        return route(options, options.get("route_name") or name, args, kwargs, task)  # type: ignore[no-any-return]

    def send(self, name: str, args: Any, kwargs: Any, task: Task | None, options: Options) -> Any:
        app = self.app
        if self._conf_version != app.conf.version:
            self.refresh()
        if self._routes or "router" in options:
            options = self._routed(name, args, kwargs, task, options)
        parent = None if current_call.get() is None else get_current_worker_task()
        if parent is not None:
            options = self._inherited(parent, options)
        get = options.get
        task_id = get("task_id") or uuid()
        if task is None:
            backend, ignored, serializer = app.backend, get("ignore_result"), get("serializer")
        else:
            backend, serializer = task.backend, get("serializer") or task.serializer
            if (ignored := get("ignore_result")) is None:
                ignored = task.ignore_result
        if not ignored:
            backend.on_task_call(get("producer"), task_id)
        reply_to = getattr(backend, "reply_to", None) or app.thread_oid

        if self._customized:
            own = {
                "reply_to": get("reply_to") or reply_to,
                "ignore_result": ignored,
                "serializer": serializer,
            }
            self._send_through_amqp(name, task_id, args, kwargs, options | own)
        else:
            properties = {
                "correlation_id": task_id,
                "reply_to": reply_to,
                "delivery_mode": self._delivery_mode,
                "priority": self._priority,
            }
            draft = Draft(name, task_id, args, kwargs, ignored, properties, self._repr_limits)
            if options:
                draft.apply(options, app)
            headers = draft.headers
            body: Any = (draft.args, draft.kwargs, draft.embed)
            event = sent_event(headers) if self._sent_events else None
            if self._protocol_1:
                headers, body = to_protocol_1(headers, *body)
            self._publish(name, headers, properties, body, event, serializer, options, draft.plain, draft.due)

        result = (get("result_cls") or (task or app).AsyncResult)(task_id)
        result.ignored = ignored
        if parent is not None and get("add_to_parent", True):
            parent.add_trail(result)
        return result

    def _inherited(self, parent: Task, options: Options) -> Options:
        request = parent.request
        inherited = {"root_id": request.root_id or request.id, "parent_id": request.id}
        if self.app.conf.task_inherit_parent_priority:
            inherited["priority"] = (request.delivery_info or {}).get("priority")
        return options | {name: value for name, value in inherited.items() if options.get(name) is None}

    def _send_through_amqp(self, name: str, task_id: str, args: Any, kwargs: Any, options: Options) -> None:
        amqp, producer = self.app.amqp, options.pop("producer", None)
        options.pop("task_id", None)
        parts = {"callbacks": options.pop("link", None), "errbacks": options.pop("link_error", None)}
        parts["create_sent_event"] = self._sent_events
        message = amqp.create_task_message(task_id, name, args, kwargs, **parts, **options)
        amqp.send_task_message(producer, name, message, **options)

    def send_message(self, name: str, message: task_message, options: Options) -> None:
        """Send a message that `app.amqp` composed."""
        self.refresh()
        headers, properties, body, event = message
        defaults = {"delivery_mode": self._delivery_mode, "priority": self._priority}
        properties = defaults | properties | extra_properties(options)
        headers = headers | (options.get("headers") or {})
        due = due_time(task_fields(headers, body))
        self._publish(name, headers, properties, body, event, options.get("serializer"), options, False, due)

    def _publish(
        self,
        name: str,
        headers: dict[str, Any],
        properties: dict[str, Any],
        body: Any,
        event: dict[str, Any] | None,
        serializer: str | None,
        options: Options,
        plain: bool,
        due: float | None,
    ) -> None:
        to, compression = self._destinations.default, self._compression
        if options or to is None:
            to, compression = self._destinations.find(options), options.get("compression") or compression
            mode = properties["delivery_mode"]
            properties["delivery_mode"] = _DELIVERY_MODES.get(mode, mode)
        if signals.before_task_publish.receivers:
            plain = False
            route = self._route_for_kombu(to, options)
            signals.before_task_publish.send(name, body=body, headers=headers, properties=properties, **route)
        on_sent = None
        if event or signals.after_task_publish.receivers or signals.task_sent.receivers:
            on_sent = partial(self._confirm, name, headers, body, event, to)
        if options and _is_own_producer(producer := options.get("producer") or options.get("publisher")):
            serializer = serializer or self.app.conf.task_serializer
            encoding = {
                "serializer": serializer,
                "compression": compression,
                "retry": self.outbox.retries(options),
            }
            producer.publish(
                body, headers=headers, **self._route_for_kombu(to, options), **encoding, **properties
            )
            return on_sent() if on_sent else None

        content_type, encoding, data = self._encode(name, body, serializer)
        if compression:
            data, headers["compression"] = serializers.compress(data, compression)
        if on_sent:
            headers = dict(headers)
        headers[SENT_HEADER] = time()
        properties["delivery_info"] = {"exchange": to.exchange, "routing_key": to.routing_key}
        properties["delivery_tag"] = f"{_tags.prefix}{next(_tags.serial)}"
        message = (PlainMessage if plain else Message)(data, content_type, encoding, headers, properties)
        outgoing = [Outgoing(to.queues[0], message, due)]
        if len(to.queues) > 1:
            outgoing += [Outgoing(queue, message, due) for queue in to.queues[1:]]
        return self.outbox.put(outgoing, options, on_sent)

    def _encode(self, name: str, body: Any, serializer: str | None) -> serializers.Encoded:
        try:
            encoded = (self._encoders.get(serializer) or self.encoder(serializer))(body)
        except Exception as error:
            from kombu.exceptions import EncodeError

            if type(error) is not EncodeError:
                raise
            raise EncodeError(f"{error} (in the arguments of task {name!r})") from error.__cause__
        if len(encoded[2]) > serializers.MAX_BODY_BYTES:
            raise MessageError(
                f"The arguments of task {name!r} take {len(encoded[2]):,} bytes, over the limit of "
                f"{serializers.MAX_BODY_BYTES:,}. Store the data elsewhere and pass its key."
            )
        return encoded

    def _route_for_kombu(self, to: Destination, options: Options) -> Options:
        return {
            "exchange": to.exchange,
            "routing_key": to.routing_key,
            "declare": options.get("declare") or to.entities,
            "retry_policy": self.outbox.retry_policy(options),
        }

    def _confirm(self, name: str, headers: Any, body: Any, event: Any, to: Destination) -> None:
        route = {"exchange": to.exchange, "routing_key": to.routing_key}
        signals.after_task_publish.send(name, body=body, headers=headers, **route)
        if signals.task_sent.receivers:
            fields = task_fields(headers, body)
            args, kwargs = (body["args"], body["kwargs"]) if isinstance(body, dict) else body[:2]
            call = {"args": args, "kwargs": kwargs, "eta": fields["eta"], "taskset": fields["group"]}
            signals.task_sent.send(name, task_id=fields["id"], task=name, **call)
        if event:
            with self.app.events.default_dispatcher() as dispatcher:
                event.update(route, queue=to.queues[0].name)
                dispatcher.send("task-sent", **event)


def _is_own_producer(producer: Any) -> bool:
    """kombu's stock Producer only names a broker, which the outbox then reaches by its own connection."""
    return producer is not None and type(producer).__module__ != "kombu.messaging"
