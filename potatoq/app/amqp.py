"""`app.amqp`: the app's queues and router, and kombu's objects for projects that use them directly."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from potatoq.brokers import kind_of
from potatoq.utils import cached_property

if TYPE_CHECKING:
    from potatoq.app.base import Celery
    from potatoq.app.queues import Queues
    from potatoq.app.routes import Router
    from potatoq.app.settings import Settings


def connect(conf: Settings, url: str, options: dict[str, Any]) -> Any:
    """A kombu Connection, not yet connected."""
    from kombu import Connection

    defaults = {
        "ssl": conf.broker_use_ssl,
        "connect_timeout": conf.broker_connection_timeout,
        "login_method": conf.broker_login_method,
        "failover_strategy": conf.broker_failover_strategy or "round-robin",
    }
    transport_options = {
        **(conf.broker_transport_options or {}),
        **(options.pop("transport_options", None) or {}),
    }
    options = defaults | {name: value for name, value in options.items() if value is not None}
    # kombu knows a SQL broker only by way of SQLAlchemy.
    is_plain_sql = "://" in url and kind_of(url) in ("sqlite", "postgres") and not url.startswith("sqla")
    kombu_url = "sqla+" + url.removeprefix("db+") if is_plain_sql else url
    connection = Connection(kombu_url, transport_options=transport_options, **options)
    connection.potatoq_url = url
    return connection


class AMQP:
    def __init__(self, app: Celery) -> None:
        self.app = app

    @property
    def queues(self) -> Queues:
        return self.app.publisher.queues

    @property
    def router(self) -> Router:
        return self.app.publisher.router

    @property
    def default_queue(self) -> Any:
        return self.queues[self.app.conf.task_default_queue]

    @cached_property
    def connection_pool(self) -> Any:
        return self.app.connection_for_write().Pool(self.app.conf.broker_pool_limit or None)

    @cached_property
    def producer_pool(self) -> Any:
        from kombu.pools import ProducerPool

        return ProducerPool(self.connection_pool, limit=self.app.conf.broker_pool_limit or None)
