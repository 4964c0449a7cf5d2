"""Putting back the messages that Celery workers held when they were killed."""

from __future__ import annotations

import json
import re
import time
from typing import Any

from potatoq.brokers.redis.exchanges import Exchanges, Send, flatten
from potatoq.brokers.redis.server import Server
from potatoq.drivers.redis import Argument
from potatoq.exceptions import StorageRefused

ABSENCE_SECONDS = 10.0  # a Celery worker that lost its connection is back within this
# A live Celery fleet restores what is past the visibility timeout within this, so it is left to do so.
_CELERY_GOES_FIRST_SECONDS = 400
_AT_ONCE = 200
_MOST_SECONDS = 1.0  # the caller has heartbeats to send


class Unacked:
    def __init__(self, server: Server, exchanges: Exchanges) -> None:
        self._server = server
        self._exchanges = exchanges
        options = self._options = server.options
        self._messages = options.global_keyprefix + options.unacked_key
        self._index = options.global_keyprefix + options.unacked_index_key
        self._absent_since: float | None = None

    def restore_abandoned(self) -> None:
        try:
            waiting = self._server.redis.call("ZCARD", self._index)
        except StorageRefused:  # the key is something else, or closed to this user
            return
        now = time.monotonic()
        if not waiting or self._celery_may_be_running():
            self._absent_since = None
        elif self._absent_since is None:
            self._absent_since = now
        if not waiting:
            return
        timeout = self._options.visibility_timeout
        gone = self._absent_since is not None and now - self._absent_since >= min(ABSENCE_SECONDS, timeout)
        taken_before = "+inf" if gone else time.time() - timeout - _CELERY_GOES_FIRST_SECONDS
        while self._restore_some(taken_before) and time.monotonic() - now < _MOST_SECONDS:
            pass

    def _celery_may_be_running(self) -> bool:
        """Each Celery worker keeps a connection for BRPOP alone, even while it is too busy to use it."""
        try:
            clients = self._server.redis.call("CLIENT", "LIST")
        except StorageRefused:
            return True
        return re.search(rb" db=%d .* cmd=brpop\b" % self._server.redis.db, clients) is not None

    def _restore_some(self, taken_before: Argument) -> bool:
        redis = self._server.redis
        # Newest first, as each goes to the front.
        tags = redis.call("ZREVRANGEBYSCORE", self._index, taken_before, "-inf", "LIMIT", 0, _AT_ONCE)
        if not tags:
            return False
        arguments: list[Argument] = [self._messages, self._index, len(tags)]
        for tag, stored in zip(tags, redis.call("HMGET", self._messages, *tags), strict=True):
            arguments += tag, *flatten(self._sends(stored) if stored else [])
        self._server.run("queues", "adopt", *arguments)
        return True

    def _sends(self, stored: bytes) -> list[Send]:
        try:
            envelope, exchange, key = json.loads(stored)
            properties: dict[str, Any] = envelope["properties"]
            envelope["headers"]["redelivered"] = properties["delivery_info"]["redelivered"] = True
            names = (exchange and self._exchanges.bound(exchange, key)) or [key or exchange]
            lists = [self._options.ready_key(name, properties.get("priority")) for name in names]
            return [("LPUSH", each, json.dumps(envelope).encode()) for each in lists]
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return [("LPUSH", self._options.ready_key("celery", 0), stored)]  # to become a dead letter
