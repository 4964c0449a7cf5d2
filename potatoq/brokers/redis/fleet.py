"""Workers, revocations and rate limits on Redis."""

from __future__ import annotations

from collections.abc import Sequence

from potatoq.brokers.redis.server import Server, counted


class RedisRegistry:
    def __init__(self, server: Server) -> None:
        self._server = server

    def heartbeat(self, worker: str, info: bytes, lease: float) -> None:
        self._server.run("fleet", "heartbeat", worker, info, lease)

    def leave(self, worker: str) -> None:
        self._server.run("fleet", "leave", worker)

    def workers(self) -> dict[str, bytes]:
        return {worker.decode(): info for worker, info in self._server.run("fleet", "workers")}


class RedisRevocations:
    def __init__(self, server: Server) -> None:
        self._server = server

    def add(self, keys: Sequence[str], keep: float) -> None:
        self._server.run("fleet", "revoke", *counted(keys), keep)

    def since(self, mark: int) -> tuple[int, list[str]]:
        newest, keys = self._server.run("fleet", "revoked_since", mark)
        return newest, [key.decode() for key in keys]


class RedisLimits:
    def __init__(self, server: Server) -> None:
        self._server = server

    def reserve(self, key: str, spacing: float) -> float:
        return float(self._server.run("fleet", "reserve", key, spacing))
