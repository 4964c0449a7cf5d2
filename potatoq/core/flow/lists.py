"""Sorted lists of any length, made of rows."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from potatoq.core.flow.records import Node
from potatoq.core.flow.rows import Rows

T = TypeVar("T", bound=Any)


class Lists(Generic[T]):
    """Works on lists of one kind of item. Each is a B-tree whose top node is part of some record.

    An item that is taken from the first leaf is only counted in the top node, so that the leaf is not written
    each time. `bound` makes a small item that sorts as the given one does.
    """

    def __init__(
        self, rows: Rows, kind: type[Node[T]], most: int, bound: Callable[[T], T] = lambda item: item
    ) -> None:
        self._rows, self._kind, self._most, self._bound = rows, kind, most, bound

    def first(self, top: Node[T]) -> T:
        """It must not be changed while it is in the list."""
        return self._first_leaf(top).items[top.taken] if top.children else top.items[0]

    def _first_leaf(self, node: Node[T]) -> Node[T]:
        while node.children:
            node = self._rows.view(node.children[0], self._kind)
        return node

    def firsts(self, tops: list[Node[T]]) -> list[T]:
        """The first item of each list. The second is read ahead too, where it is in the next leaf."""
        self.load_ends(tops, both=False)
        firsts, next_leaves = [], []
        for top in tops:
            parent = leaf = top
            while leaf.children:
                parent, leaf = leaf, self._rows.view(leaf.children[0], self._kind)
            firsts.append(leaf.items[top.taken])
            if top.taken == len(leaf.items) - 1:
                next_leaves += parent.children[1:2]
        self._rows.load(next_leaves)
        return firsts

    def front(self, top: Node[T], count: int) -> list[T]:
        """About this many of the first items, read in a round trip for each level."""
        if not top.children:
            return top.items[:count]
        level, end = [top], top.taken + count
        while level[0].children:
            keys = [key for node in level for key in node.children][: 2 * end // self._most + 1]
            self._rows.load(keys)
            level = [self._rows.view(key, self._kind) for key in keys]
        return [item for node in level for item in node.items][top.taken : end]

    def take_up_to(self, top: Node[T], last: T, most: int) -> list[T]:
        """Remove and return up to `most` items that do not come after `last`."""
        taken: list[T] = []
        count = self._most // 2
        while found := [each for each in self.front(top, min(count, most - len(taken))) if each <= last]:
            taken += [self.pop(top) for _ in found]
            count *= 5 if len(found) == count else 1
        return taken

    def load_ends(self, tops: list[Node[T]], both: bool) -> None:
        """Read ahead the way to the first item of each list, or to `both` its first and last."""
        keys = [top.children[0] for top in tops if top.children]
        last = [top.children[-1] for top in tops if top.children] if both else []
        while keys:
            self._rows.load(keys + last)
            keys = [self._rows.view(key, self._kind).children[0] for key in keys if key[0] == "n"]
            last = [self._rows.view(key, self._kind).children[-1] for key in last if key[0] == "n"]

    def pop(self, top: Node[T]) -> T:
        if not top.children:
            return top.items.pop(0)
        items = self._first_leaf(top).items
        item = items[top.taken]
        top.taken += 1
        if top.taken == len(items):
            self._drop_taken(top)
        return item

    def _drop_taken(self, top: Node[T]) -> None:
        path = [top]
        while path[-1].children:
            path.append(self._rows.get(path[-1].children[0], self._kind))
        del path[-1].items[: top.taken]
        top.taken = 0
        while not path.pop() and path:
            del path[-1].children[0], path[-1].items[:1]

    def add(self, top: Node[T], item: T) -> None:
        if not top.children and len(top.items) < self._most:
            return insort(top.items, item)
        if top.taken:
            self._drop_taken(top)
        if split := self._add(top, item):
            left = self._store(Node(top.items, top.children))
            top.items, top.children = [split[0]], [left, split[1]]
        return None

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
        least = self._bound(items[cut])
        del items[cut:], children[cut + 1 :]
        return least, self._store(right)

    def _store(self, node: Node[T]) -> str:
        self._rows.add(key := f"{'n' if node.children else 'p'}:{self._rows.next_number()}", node)
        return key
