"""Orders and answers between a worker's own processes."""

from __future__ import annotations

import itertools
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from potatoq.worker.node import Obey


class Link:
    """The asking end. An answer that comes too late is dropped."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._numbers = itertools.count()
        self._awaited: int | None = None
        self._lock = threading.Lock()
        self.farewell: Any = None  # what the other end sent, unasked, as it left

    @property
    def is_behind(self) -> bool:
        """More questions for a process that answers none would fill the pipe, and then block the asker."""
        with suppress(TimeoutError, ValueError):
            self.answer(0)
        return self._awaited is not None

    def send(self, order: str, arguments: dict[str, Any]) -> None:
        self._awaited = next(self._numbers)
        with suppress(OSError):  # it has died, which its supervisor is about to hear
            self.connection.send((self._awaited, order, arguments))

    def answer(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        with suppress(OSError, EOFError):
            while self.connection.poll(max(deadline - time.monotonic(), 0)):
                number, value, problem = self.connection.recv()
                if number is None:
                    self.farewell = value
                elif number == self._awaited:
                    self._awaited = None
                    if problem:
                        raise ValueError(problem)
                    return value
        raise TimeoutError

    def ask(self, order: str, arguments: dict[str, Any], timeout: float) -> Any:
        with self._lock:
            if order in ("requests", "totals") and self.is_behind:
                raise TimeoutError
            self.send(order, arguments)
            return self.answer(timeout)


def answer_one(connection: Connection, obey: Obey) -> None:
    """Raises EOFError or OSError once the other end has gone."""
    number, order, arguments = connection.recv()
    try:
        connection.send((number, obey(order, arguments), None))
    except OSError:
        raise
    except Exception as error:
        connection.send((number, None, str(error) or repr(error)))
