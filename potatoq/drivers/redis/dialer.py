"""Finding the server and logging in: failover lists, Sentinel, TLS and unix sockets, through redis-py."""

from __future__ import annotations

import random
import ssl
from collections.abc import Mapping
from typing import Any

from potatoq.drivers.redis.address import Address, parse
from potatoq.drivers.redis.link import Link, may_pass
from potatoq.exceptions import ImproperlyConfigured, StorageError, StorageRefused
from potatoq.utils.imports import require, symbol_by_name
from potatoq.utils.urls import redact

redis = require("redis", "redis")


class Dialer:
    def __init__(self, url: str, options: Mapping[str, Any], tls: Any, timeout: float, shuffle: bool) -> None:
        self.url = redact(url.strip())
        self._addresses = parse(url, options, tls)
        self.db: int = self._addresses[0].arguments["db"]
        self._options = options
        self._uses_sentinel = self._addresses[0].scheme == "sentinel"
        if self._uses_sentinel and not options.get("master_name"):
            raise ImproperlyConfigured(f"{self.url} needs 'master_name' in the transport options.")
        if shuffle:
            random.shuffle(self._addresses)
        self._timeout = timeout
        self._defaults = {
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout / len(self._addresses),
            "protocol": 2,
            "retry": redis.retry.Retry(redis.backoff.NoBackoff(), 0),
        }

    def dial(self) -> Link:
        failures = []
        for address in self._addresses[:1] if self._uses_sentinel else self._addresses:
            try:
                link = self._open(self._master(address) if self._uses_sentinel else address)
            except (redis.RedisError, OSError) as error:
                failures.append(self._explain(error))
            else:
                # The server that answered is tried first from now on, so that all links agree.
                self._start_at(self._addresses.index(address))
                return link
        raise min(failures, key=lambda failure: isinstance(failure, StorageRefused))

    def move_on(self) -> None:
        """The current server turned out to be a replica."""
        self._start_at(1)

    def _start_at(self, index: int) -> None:
        addresses = self._addresses
        self._addresses = addresses[index:] + addresses[:index]

    def _master(self, address: Address) -> Address:
        sentinel = redis.Sentinel(
            [(each.arguments["host"], each.arguments["port"]) for each in self._addresses],
            min_other_sentinels=self._options.get("min_other_sentinels", 0),
            sentinel_kwargs=self._defaults
            | {"socket_timeout": self._timeout / len(self._addresses)}
            | (self._options.get("sentinel_kwargs") or {}),
        )
        try:
            host, port = sentinel.discover_master(self._options["master_name"])
        except redis.sentinel.MasterNotFoundError as error:
            # Its text quotes each client's repr, so only the causes are kept.
            if "AuthenticationError" in str(error):
                raise redis.AuthenticationError(
                    "Sentinel wants another password in sentinel_kwargs"
                ) from None
            raise redis.ConnectionError(
                f"no Sentinel knows a live master named {self._options['master_name']!r}"
            ) from None
        finally:
            for client in sentinel.sentinels:
                client.close()
        return Address(address.scheme, address.arguments | {"host": host, "port": port})

    def _open(self, address: Address) -> Link:
        arguments = self._defaults | address.arguments
        if isinstance(provider := arguments.get("credential_provider"), str):
            arguments["credential_provider"] = symbol_by_name(provider)()
        if "path" in arguments:
            connection = redis.UnixDomainSocketConnection(**arguments)
        else:
            kind = redis.SSLConnection if address.uses_tls else redis.Connection
            connection = kind(**{"socket_keepalive": True} | arguments)
        try:
            connection.connect()
            connected, connection._sock = connection._sock, None
        finally:
            connection.disconnect()
        return Link(connected, arguments["socket_timeout"], self.url)

    def _explain(self, error: Exception) -> StorageError:
        text = str(error).partition(", with args")[0]  # an unknown AUTH is quoted back with its arguments
        refused = (
            isinstance(error, redis.AuthenticationError)
            or (isinstance(error, redis.ResponseError) and not may_pass(text))
            or isinstance(error.__context__, ssl.SSLCertVerificationError)
        )
        return (StorageRefused if refused else StorageError)(f"Cannot connect to {self.url}: {text}")
