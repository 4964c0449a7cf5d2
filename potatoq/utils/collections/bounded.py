"""Containers that drop their oldest items to stay within a size."""

from __future__ import annotations

import heapq
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import count
from queue import Empty
from typing import Any


class LimitedSet:
    """A set of at most `maxlen` items. They go after `expires` seconds, but for the newest `minlen`."""

    def __init__(
        self, maxlen: int | None = 0, expires: float | None = 0, data: Any = None, minlen: int | None = 0
    ) -> None:
        self.maxlen, self.expires, self.minlen = maxlen or 0, expires or 0, minlen or 0
        if not 0 <= self.minlen <= self.maxlen:
            raise ValueError("minlen must be a positive number, less or equal to maxlen.")
        if self.expires < 0:
            raise ValueError("expires cannot be negative!")
        self._order = count()
        self._entries: dict[Hashable, tuple[float, int, Hashable]] = {}
        self._heap: list[tuple[float, int, Hashable]] = []  # Also holds entries since replaced or discarded.
        self.update(data)

    def add(self, item: Hashable, now: float | None = None) -> None:
        entry = self._entries[item] = (now or time.monotonic(), next(self._order), item)
        heapq.heappush(self._heap, entry)
        if self.maxlen and len(self) >= self.maxlen:
            self.purge()
        if len(self._heap) > 2 * len(self._entries):
            self._heap = sorted(self._entries.values())

    def update(self, other: Any) -> None:
        """Add items, with their times if `other` is a LimitedSet or its `as_dict()`."""
        other = other.as_dict() if isinstance(other, LimitedSet) else other or ()
        for item in other:
            added = other[item] if isinstance(other, Mapping) else None
            added = added[0] if isinstance(added, list | tuple) else added
            if added is not None and not isinstance(added, float):
                raise ValueError(f"Expecting float timestamp, got {added!r}")
            self.add(item, added)

    def discard(self, item: Hashable) -> None:
        self._entries.pop(item, None)

    pop_value = discard

    def clear(self) -> None:
        self._entries.clear()
        self._heap.clear()

    def purge(self, now: Any = None) -> None:
        """Drop what is too old or too much. `now` is a monotonic time, or a function that gives one."""
        now = now() if callable(now) else now or time.monotonic()
        while self.maxlen and len(self) > self.maxlen:
            self.pop()
        while self.expires and len(self) > self.minlen and self._oldest()[0] + self.expires <= now:
            self.pop()

    def pop(self, default: Any = None) -> Any:
        """Remove and return the oldest item."""
        return self._entries.pop(self._oldest()[2])[2] if self._entries else default

    def _oldest(self) -> tuple[float, int, Hashable]:
        while self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0]

    def as_dict(self) -> dict[Hashable, float]:
        return {item: added for added, _, item in self._entries.values()}

    def __iter__(self) -> Iterator[Any]:
        return (item for _, _, item in sorted(self._entries.values()))

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, item: object) -> bool:
        return item in self._entries

    def __eq__(self, other: object) -> bool:
        return self.as_dict() == other.as_dict() if isinstance(other, LimitedSet) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.maxlen, self.expires, self.as_dict(), self.minlen)

    def __repr__(self) -> str:
        limits = f"maxlen={self.maxlen}, expires={self.expires}, minlen={self.minlen}"
        return f"<{type(self).__name__}({len(self)}): {limits}>"


class Evictable:
    """Base of the buffers, which hold at most `maxsize` items."""

    Empty = Empty
    maxsize: int | None

    def evict(self) -> None:
        while self.maxsize and self._size() > self.maxsize:
            self._drop_oldest()

    def _size(self) -> int:
        raise NotImplementedError

    def _drop_oldest(self) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._size()}/{self.maxsize}>"


class Messagebuffer(Evictable):
    """A queue. Iterating over it empties it."""

    def __init__(self, maxsize: int | None, iterable: Iterable[Any] | None = None) -> None:
        self.maxsize = maxsize
        self.data: deque[Any] = deque(iterable or ())

    def put(self, item: Any) -> None:
        self.extend([item])

    def extend(self, it: Iterable[Any]) -> None:
        self.data.extend(it)
        self.evict()

    def take(self, *default: Any) -> Any:
        if not self.data and not default:
            raise Empty
        return self.data.popleft() if self.data else default[0]

    def __iter__(self) -> Iterator[Any]:
        while self.data:
            yield self.data.popleft()

    def __len__(self) -> int:
        return len(self.data)

    def __contains__(self, item: object) -> bool:
        return item in self.data

    def __reversed__(self) -> Iterator[Any]:
        return self.data.__reversed__()

    def __getitem__(self, index: int) -> Any:
        return self.data[index]

    def _size(self) -> int:
        return len(self.data)

    def _drop_oldest(self) -> None:
        self.data.popleft()


class BufferMap(Evictable, OrderedDict[Any, Messagebuffer]):
    """A queue per key. When all of them hold too much, they lose their oldest items in turn."""

    def __init__(self, maxsize: int | None, iterable: Any = None, bufmaxsize: int = 1000) -> None:
        super().__init__(iterable or ())
        self.maxsize = maxsize
        self.bufmaxsize = bufmaxsize
        self.total = sum(map(len, self.values()))

    def put(self, key: Hashable, item: Any) -> None:
        self.extend(key, [item])

    def extend(self, key: Hashable, it: Iterable[Any]) -> None:
        buffer = self.setdefault(key, Messagebuffer(self.bufmaxsize))
        self.total -= len(buffer)
        buffer.extend(it)
        self.total += len(buffer)
        self.move_to_end(key)
        self.evict()

    def take(self, key: Hashable, *default: Any) -> Any:
        if buffer := self.get(key):
            self.total -= 1
            self.move_to_end(key)
            return buffer.take()
        if default:
            return default[0]
        raise Empty

    def _size(self) -> int:
        return self.total

    def _drop_oldest(self) -> None:
        key, buffer = next(iter(self.items()))
        if buffer:
            buffer.take()
            self.total -= 1
        if buffer:
            self.move_to_end(key)
        else:
            del self[key]
