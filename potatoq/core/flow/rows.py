"""The store's rows as records that are changed in place, and sorted lists of any length made of them."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from potatoq.core.flow.records import Node, Record, Root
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
        if key in self._open:
            return self._open[key]  # type: ignore[no-any-return]
        record: R | None = self._decoded.pop(key, None)
        if record is None:
            if key not in self._known:
                self.load((key,))
            record = decoder(kind)(data) if (data := self._known[key]) else kind()
        self._open[key] = record
        return record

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


class Lists(Generic[T]):
    """Works on sorted lists of one kind of item. Each is a B-tree whose top node is part of some record."""

    def __init__(self, rows: Rows, kind: type[Node[T]], most: int) -> None:
        self._rows, self._kind, self._most = rows, kind, most

    def first(self, node: Node[T]) -> T:
        while node.children:
            node = self._rows.get(node.children[0], self._kind)
        return node.items[0]

    def front(self, top: Node[T], count: int) -> list[T]:
        """About this many of the first items, read in a round trip for each level."""
        level = [top]
        while level[0].children:
            keys = [key for node in level for key in node.children][: 2 * count // self._most + 1]
            self._rows.load(keys)
            level = [self._rows.get(key, self._kind) for key in keys]
        return [item for node in level for item in node.items][:count]

    def take_up_to(self, top: Node[T], last: T, most: int) -> list[T]:
        """Remove and return up to `most` items that do not come after `last`."""
        count = self._most // 2
        while len(found := [each for each in self.front(top, count) if each <= last]) == count < most:
            count = min(5 * count, most)
        return [self.pop(top) for _ in found]

    def load_ends(self, tops: list[Node[T]], both: bool) -> None:
        """Read ahead the way to the first item of each list, or to `both` its first and last."""
        keys = [top.children[0] for top in tops if top.children]
        last = [top.children[-1] for top in tops if top.children] if both else []
        while keys:
            self._rows.load(keys + last)
            keys = [self._rows.get(key, self._kind).children[0] for key in keys if key[0] == "n"]
            last = [self._rows.get(key, self._kind).children[-1] for key in last if key[0] == "n"]

    def pop(self, node: Node[T]) -> T:
        if not node.children:
            return node.items.pop(0)
        child = self._rows.get(node.children[0], self._kind)
        item = self.pop(child)
        if not (child.items or child.children):
            del node.children[0], node.items[:1]
        return item

    def add(self, top: Node[T], item: T) -> None:
        if not top.children and len(top.items) < self._most:
            insort(top.items, item)
        elif split := self._add(top, item):
            left = self._store(Node(top.items, top.children))
            top.items, top.children = [split[0]], [left, split[1]]

    def _add(self, node: Node[T], item: T) -> tuple[T, str] | None:
        """Returns the least item and the key of a new node to the right of this one, if it was full."""
        items, children = node.items, node.children
        index = bisect_right(items, item)
        if not children:
            items.insert(index, item)
        elif split := self._add(self._rows.get(children[index], self._kind), item):
            items.insert(index, split[0])
            children.insert(index + 1, split[1])
        if len(items) <= self._most:
            return None
        cut = self._most if index == self._most else self._most // 2  # most lists grow at their end
        right = Node(items[cut + 1 :], children[cut + 1 :]) if children else Node(items[cut:])
        least = items[cut]
        del items[cut:], children[cut + 1 :]
        return least, self._store(right)

    def _store(self, node: Node[T]) -> str:
        self._rows.add(key := f"{'n' if node.children else 'p'}:{self._rows.next_number()}", node)
        return key
