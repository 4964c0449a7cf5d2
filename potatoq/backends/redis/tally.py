"""Counting a chord's members in Celery's keys, which count.lua describes."""

from __future__ import annotations

from collections.abc import Callable

from potatoq.backends.chords import CLAIM_SECONDS, DONE_SECONDS, Claim
from potatoq.backends.redis import scripts
from potatoq.drivers.redis import Redis


class RedisTally:
    def __init__(
        self, redis: Redis, key_for: Callable[[str], bytes], lifetime: float | None, ordered: bool
    ) -> None:
        self._redis = redis
        self._key_for = key_for
        self._lifetime = lifetime
        self._ordered = ordered

    def _keys(self, group_id: str, suffixes: str) -> list[bytes]:
        stem = self._key_for(group_id)
        return [b"%s.%c" % (stem, suffix) for suffix in suffixes.encode()]

    def set_size(self, group_id: str, size: int) -> None:
        claim, key = self._keys(group_id, "cs")
        self._redis.transaction([("DEL", claim), ("SET", key, size, *scripts.expiry(self._lifetime))])

    def grow(self, group_id: str) -> None:
        self._redis.call("INCR", *self._keys(group_id, "t"))

    def count(self, group_id: str, member: str, index: int | None, part: bytes) -> tuple[bool, bool]:
        score, lifetime = "+inf" if index is None else index, scripts.milliseconds(self._lifetime)
        arguments = (member, score, part, lifetime, int(self._ordered))
        is_new, is_complete = self._redis.run(scripts.COUNT, self._keys(group_id, "cdjst"), arguments)
        return bool(is_new), bool(is_complete)

    def claim(self, group_id: str, token: str) -> Claim:
        return Claim(self._redis.run(scripts.CLAIM, self._keys(group_id, "c"), (token, CLAIM_SECONDS)))

    def parts(self, group_id: str) -> list[bytes]:
        return list(
            self._redis.call("ZRANGE" if self._ordered else "LRANGE", *self._keys(group_id, "j"), 0, -1)
        )

    def finish(self, group_id: str) -> None:
        claim, *counts = self._keys(group_id, "cdjst")
        self._redis.transaction([("UNLINK", *counts), ("SET", claim, "done", "EX", DONE_SECONDS)])
