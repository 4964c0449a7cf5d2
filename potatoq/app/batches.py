"""Cutting a stream of messages into sends."""

from __future__ import annotations

from collections.abc import Iterator

from potatoq.brokers.ports.queues import Outgoing

BULK_MESSAGES = 1000
BULK_BYTES = 8 * 1024 * 1024


class Batches:
    """If the stream fails, what came before is handed out first, and then the error is raised."""

    def __init__(self, stream: Iterator[list[Outgoing]]) -> None:
        self._stream = stream
        self._next: list[Outgoing] = []
        self._error: Exception | None = None

    def prepare(self) -> None:
        """Compose the next batch ahead of time."""
        if self._next or self._error:
            return
        batch, size = self._next, 0
        try:
            for messages in self._stream:
                batch += messages
                size += len(messages[0].message.body)
                if len(batch) >= BULK_MESSAGES or size >= BULK_BYTES:
                    break
        except Exception as error:
            self._error = error

    def take(self) -> list[Outgoing]:
        """Empty at the end."""
        self.prepare()
        batch, self._next = self._next, []
        if self._error and not batch:
            raise self._error
        return batch
