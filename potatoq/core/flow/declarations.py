"""Which rules are in force, and at what sizes, through deploys and changes by hand.

Workers declare their tasks' policies and sizes, and renew these as leases. A size that is set by hand comes
first, then the one that is declared, and then the one that a call was sent with. A policy whose lease has run
out is retired: its calls wait no longer, and go to workers to be given the rules that their task now has.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from potatoq.core.flow.records import Group, Size, Terms
from potatoq.core.flow.rows import Rows

LEASE = 15.0


class Declaration(NamedTuple):
    """A worker's."""

    tasks: Collection[str]  # all that it knows
    policies: Mapping[str, str]  # the task of each, by digest
    sizes: Mapping[str, Size]


class Declarations:
    def __init__(self, rows: Rows, now: float) -> None:
        self._rows, self._root, self._now = rows, rows.root, now
        self._sizes = rows.root.declared | rows.root.changed

    def size(self, group: Group, index: int) -> Size:
        return self._sizes.get(group.rules[index]) or group.sizes[index]

    def note_use(self, terms: Terms) -> None:
        """A policy must be retired in time even if only senders have it."""
        root = self._root
        if terms.digest not in root.policies and terms.digest not in root.retired and terms.digest:
            root.policies[terms.digest] = terms.task, self._now + LEASE

    def declare(self, own: Declaration, since: float) -> None:
        """Where sizes differ, the worker that has had its own `since` the latest time decides."""
        root, until, resized = self._root, self._now + LEASE, []
        for rule, size in own.sizes.items():
            its_since, its_until = root.sizes_since.get(rule, (0.0, 0.0))
            if size == root.declared.get(rule):
                root.sizes_since[rule] = max(since, its_since), until
            elif since >= its_since or its_until <= self._now:
                resized += [rule] if root.waiting or rule in root.declared else []
                root.declared[rule], root.sizes_since[rule] = size, (since, until)
        self._resized(resized)

        root.policies |= {digest: (task, until) for digest, task in own.policies.items()}
        root.retired = [digest for digest in root.retired if root.waiting and digest not in own.policies]
        for digest, (task, its_until) in list(root.policies.items()):
            if its_until <= self._now and (task in own.tasks or not root.waiting):
                del root.policies[digest]
                if root.waiting:
                    root.retired.append(digest)
                    root.to_review["l:"] = self._rows.next_number()

    def change(self, rules: Iterable[str], size: Size | None) -> None:
        changed = {**self._root.changed, **(new := dict.fromkeys(rules, size))}
        self._root.changed = {rule: size for rule, size in changed.items() if size}
        self._resized(new)

    def _resized(self, rules: Iterable[str]) -> None:
        self._sizes = self._root.declared | self._root.changed
        for rule in rules:
            self._root.to_review[f"g:{rule}|"] = self._rows.next_number()
