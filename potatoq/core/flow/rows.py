"""The store's rows as records that are changed in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import msgspec

from potatoq.core.flow.records import Record, Root
from potatoq.core.storage.ports.flow import Changes

R = TypeVar("R", bound=Record)
T = TypeVar("T", bound=Any)

encode = msgspec.msgpack.Encoder().encode


class Known(msgspec.Struct):
    """What the store has, as of this version of its root."""

    version: bytes = b""
    rows: dict[str, bytes | None] = {}
    records: dict[str, Any] = {}  # of those rows, the ones that were decoded already
    lines: set[str] = set()  # whose gates and waitlists are among them


@cache
def decoder(kind: type[T]) -> Callable[[bytes], T]:
    return msgspec.msgpack.Decoder(kind).decode


class Rows:
    """One session's view. A missing row is an empty record, and what has changed is written at the end."""

    def __init__(self, root: Root, read: Callable[[Sequence[str]], list[bytes | None]], known: Known) -> None:
        self.root, self._read, self._known, self._decoded = root, read, known.rows, known.records
        self.prepared = known.lines
        self._open: dict[str, Any] = {}
        self.changes = Changes()

    def load(self, keys: Iterable[str]) -> None:
        """Read many in one round trip. This only saves time."""
        known = self._known
        if missing := list({key for key in keys if key not in known}):
            known.update(zip(missing, self._read(missing), strict=True))

    def messages(self, keys: Sequence[str]) -> dict[str, bytes]:
        """One that the server has lost is empty."""
        found = {key: self.changes.rows[key] for key in keys if key in self.changes.rows}
        if stored := [key for key in keys if key not in found]:
            found.update(zip(stored, [each or b"" for each in self._read(stored)], strict=True))
        return found

    def get(self, key: str, kind: type[R]) -> R:
        record: R | None = self._open.get(key)
        if record is not None:
            return record
        if (record := self._decoded.pop(key, None)) is None:
            if key not in self._known:
                self.load((key,))
            record = decoder(kind)(data) if (data := self._known[key]) else kind()
        self._open[key] = record
        return record

    def view(self, key: str, kind: type[R]) -> R:
        """As `get`, for a record that is not to be changed, and so need not be compared at the end."""
        if (record := self._open.get(key)) is None and (record := self._decoded.get(key)) is None:
            self.get(key, kind)
            record = self._decoded[key] = self._open.pop(key)
        return record  # type: ignore[no-any-return]

    def add(self, key: str, record: R) -> R:
        """Use a key that the store has never had."""
        self._known[key], self._open[key] = None, record
        return record

    def next_number(self) -> int:
        self.root.number += 1
        return self.root.number

    def close(self) -> Changes:
        changes, known = self.changes, self._known
        for key in changes.deleted:
            changes.rows.pop(key, None)
        for key, record in self._open.items():
            if data := encode(record) if record else None:
                self._decoded[key] = record
            if data != known[key]:
                known[key] = data
                if data:
                    changes.rows[key] = data
                else:
                    changes.deleted.append(key)
        return changes
