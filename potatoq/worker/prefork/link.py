"""Orders and answers between a worker's own processes."""

from __future__ import annotations

import itertools
import pickle
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from potatoq.worker.node import Obey

QUESTIONS = ("requests", "summaries", "busy", "totals", "pool_info")  # orders that change nothing

# An answer goes in pieces that are each one write, so that a process which stalls blocks no reader.
_PIECE = 4096
_answering = threading.Lock()


class Link:
    """The asking end. An answer that comes too late is dropped."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._numbers = itertools.count()
        self._awaited: int | None = None
        self._lock = threading.Lock()
        self._pieces: list[bytes] = []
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
                self._pieces.append(piece := self.connection.recv_bytes())
                if len(piece) == _PIECE:
                    continue
                whole, self._pieces = b"".join(self._pieces), []
                number, value, problem = pickle.loads(whole)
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
            if order in QUESTIONS and self.is_behind:
                raise TimeoutError
            self.send(order, arguments)
            return self.answer(timeout)


def answer_one(connection: Connection, obey: Obey) -> None:
    """Raises EOFError or OSError once the other end has gone."""
    number, order, arguments = connection.recv()
    try:
        answer = pickle.dumps((number, obey(order, arguments), None))
    except (Exception, SystemExit) as error:  # as from a module that it was told to import
        answer = pickle.dumps((number, None, str(error) or repr(error)))
    _send_in_pieces(connection, answer)


def say_farewell(connection: Connection, value: Any) -> None:
    with suppress(OSError):
        _send_in_pieces(connection, pickle.dumps((None, value, None)))


def _send_in_pieces(connection: Connection, answer: bytes) -> None:
    with _answering:
        for start in range(0, len(answer) + 1, _PIECE):
            connection.send_bytes(answer[start : start + _PIECE])
