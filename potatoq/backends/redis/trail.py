"""The states that a task has just passed through, for a caller who began to listen a moment too late."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from potatoq.backends.codec import Meta

if TYPE_CHECKING:
    from potatoq.backends.redis import RedisBackend

_SECONDS = 5
_LENGTH = 100
_LARGEST_STATE = 16 * 1024


class Trail:
    def __init__(self, backend: RedisBackend) -> None:
        self._backend = backend
        self._prefix = backend.task_keyprefix.removesuffix(b"celery-task-meta-") + b"potatoq-states-"

    def key_for(self, result_key: bytes) -> Any:
        return self._prefix + result_key.removeprefix(self._backend.task_keyprefix)

    def add(self, result_key: bytes, value: bytes) -> None:
        if len(value) <= _LARGEST_STATE:
            key = self.key_for(result_key)
            self._backend.server.transaction(
                [("XADD", key, "MAXLEN", _LENGTH, "*", "", value), ("EXPIRE", key, _SECONDS)]
            )

    def catching_up(self, on_message: Callable[[Meta], Any]) -> Callable[[Meta], None]:
        """A callback that first tells `on_message` of the states it has missed."""
        backend = self._backend
        positions: dict[str, bytes] = {}
        told_early: dict[str, dict[str, None]] = defaultdict(dict)

        def tell(meta: Meta) -> None:
            task_id = meta.get("task_id", "?")
            key, told = self.key_for(backend.get_key_for_task(task_id)), told_early[task_id]
            for position, (_, value) in backend.server.call("XRANGE", key, positions.get(task_id, "-"), "+"):
                if position != positions.get(task_id):
                    positions[task_id] = position
                    told[repr(earlier := backend.decode_result(value))] = None
                    on_message(earlier)
            if repr(meta) not in told:
                on_message(meta)
            for oldest in list(told)[:-_LENGTH]:
                del told[oldest]

        return tell
