"""Sending, such that trying again after a lost reply does not send twice."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from potatoq.brokers.ports.queues import Outgoing
from potatoq.brokers.redis.exchanges import Exchanges
from potatoq.brokers.redis.server import Server, lua
from potatoq.drivers.redis import Argument, Script
from potatoq.protocol.envelope import pack

_SEND = Script(lua("send"))
_MOST_IN_ONE_PUSH = 2000
_MOST_DOUBTS = 1000


class _Lane:
    """Numbers the calls of one thread at a time. The server remembers the last number."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.serial = 0
        self.pid = os.getpid()


class Sender:
    def __init__(self, server: Server, exchanges: Exchanges) -> None:
        self._redis = server.redis
        self._options = server.options
        self._exchanges = exchanges
        self._lists: dict[tuple[str, Any], str] = {}  # by queue and priority, once the queue is declared
        self._lanes: list[_Lane] = []
        self._doubts: dict[tuple[Any, ...], _Lane] = {}  # calls that failed, and may have taken effect

    def send(self, messages: Sequence[Outgoing]) -> None:
        if len(messages) == 1 and (key := self._known_list(messages[0])):
            keys: Sequence[str] = (key,)
            arguments: Sequence[Argument] = (b"1", pack(messages[0].message))
        else:
            keys, arguments = self._prepare(messages)
            if not keys:
                return
        earlier = self._doubts.pop(_identity(messages), None) if self._doubts else None
        lane = earlier or self._next_lane()
        try:
            self._redis.run(_SEND, (lane.key, *keys), (lane.serial, *arguments))
        except BaseException:
            self._doubt(messages, lane)
            raise
        if not earlier:
            self._lanes.append(lane)

    def _known_list(self, outgoing: Outgoing) -> str | None:
        properties = outgoing.message.properties
        try:
            if properties["delivery_info"]["exchange"]:
                return None
            return self._lists[outgoing.queue.name, properties.get("priority")]
        except (KeyError, TypeError):
            return None

    def _prepare(self, messages: Sequence[Outgoing]) -> tuple[list[str], list[Argument]]:
        payloads: dict[str, list[bytes]] = {}
        broadcasts = []
        for outgoing in messages:
            if key := self._known_list(outgoing):
                payloads.setdefault(key, []).append(pack(outgoing.message))
                continue
            for command, key, payload in self._exchanges.route(outgoing, must_be_bound=True):
                if command == "PUBLISH":
                    broadcasts.append((command, key, payload))
                else:
                    payloads.setdefault(key, []).append(payload)
            name, priority = outgoing.queue.name, outgoing.message.properties.get("priority")
            if isinstance(priority, int | None):
                self._lists[name, priority] = self._options.ready_key(name, priority)
        self._redis.pipeline(broadcasts)
        keys: list[str] = []
        arguments: list[Argument] = []
        for key, part in _in_parts(payloads):
            keys.append(key)
            arguments += (len(part), *part)
        return keys, arguments

    def _next_lane(self) -> _Lane:
        try:
            lane = self._lanes.pop()
            while lane.pid != os.getpid():
                lane = self._lanes.pop()
        except IndexError:
            lane = _Lane(self._options.own_key(f"sent:{os.urandom(12).hex()}"))
        lane.serial += 1
        return lane

    def _doubt(self, messages: Sequence[Outgoing], lane: _Lane) -> None:
        """Keep the lane for these messages alone: the call may yet arrive, and must then find its number."""
        if None in (identity := _identity(messages)):
            return
        self._doubts[identity] = lane
        if len(self._doubts) > _MOST_DOUBTS:
            with contextlib.suppress(KeyError, RuntimeError):  # another thread was first
                del self._doubts[next(iter(self._doubts))]


def _identity(messages: Sequence[Outgoing]) -> tuple[Any, ...]:
    return tuple(outgoing.message.properties.get("delivery_tag") for outgoing in messages)


def _in_parts(payloads: dict[str, list[bytes]]) -> Iterator[tuple[str, list[bytes]]]:
    for key, each in payloads.items():
        for start in range(0, len(each), _MOST_IN_ONE_PUSH):
            yield key, each[start : start + _MOST_IN_ONE_PUSH]
