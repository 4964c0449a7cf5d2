"""`broker_transport_options` on RabbitMQ."""

from __future__ import annotations

from potatoq.brokers.ports import BrokerConfig
from potatoq.drivers.amqp.server import PASSED_OPTIONS, Server
from potatoq.exceptions import ImproperlyConfigured
from potatoq.utils.text import did_you_mean

_TIMEOUTS = ("confirm_timeout", "read_timeout", "write_timeout")
# These tune kombu's own loops, or are for other transports, whose options Celery passes over too.
_WITHOUT_EFFECT = (
    *("connect_retries_timeout", "interval_max", "interval_start", "interval_step", "max_retries"),
    *("fanout_patterns", "fanout_prefix", "global_keyprefix", "health_check_interval", "polling_interval"),
    *("priority_steps", "queue_order_strategy", "retry_on_timeout", "retry_policy", "sep"),
    *("socket_connect_timeout", "socket_keepalive", "socket_timeout", "visibility_timeout"),
)
_KNOWN = ("confirm_publish", *PASSED_OPTIONS, *_TIMEOUTS, *_WITHOUT_EFFECT)


def server_for(config: BrokerConfig) -> Server:
    for name in config.options:
        if name not in _KNOWN:
            raise ImproperlyConfigured(
                f"broker_transport_options has {name!r}, which the RabbitMQ broker does not support."
                f"{did_you_mean(str(name), _KNOWN)}"
            )
    timeout = max(config.connect_timeout, *(float(config.options.get(name) or 0) for name in _TIMEOUTS))
    shuffle = config.failover_strategy == "shuffle"
    return Server(config.url, timeout, config.options, config.ssl, config.login_method, shuffle)
