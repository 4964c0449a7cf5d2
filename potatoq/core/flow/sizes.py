"""Which size each `Limit` and `Rate` has, through deploys and changes by hand.

A size that is set by hand comes first, then the one that workers declare, and then the one that a call was
sent with. A declaration is a lease. A rule that no worker has declared for a while is retired: its gates
stand open, so that its calls reach the workers, which give them the rules that their tasks now have.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from potatoq.core.flow.records import Group, Size
from potatoq.core.flow.rows import Rows

LEASE = 15.0


class Sizes:
    def __init__(self, rows: Rows, now: float) -> None:
        self._rows, self._root, self._now = rows, rows.root, now
        self._by_rule = rows.root.declared | rows.root.changed

    def of(self, group: Group, index: int) -> Size:
        return self._by_rule.get(group.rules[index]) or group.sizes[index]

    def note_use(self, rule: str) -> None:
        """Calls wait for it, so it must be retired in time even if only senders have it."""
        if rule not in self._root.leases and rule not in self._root.retired:
            self._root.leases[rule] = self._now + LEASE

    def declare(self, sizes: Mapping[str, Size], is_new: bool) -> None:
        """Renew a worker's rules, and retire the others whose leases have run out.

        Where workers differ, the newest decides for as long as it renews its size.
        """
        root, changed = self._root, []
        for rule, size in sizes.items():
            is_same = size == root.declared.get(rule)
            if is_same or is_new or root.leases.get(rule, 0.0) <= self._now:
                changed += [] if is_same else [rule]
                root.declared[rule], root.leases[rule] = size, self._now + LEASE
        lapsed = [rule for rule, until in root.leases.items() if until <= self._now]
        root.leases = {rule: until for rule, until in root.leases.items() if until > self._now}
        root.retired = [rule for rule in root.retired + lapsed if rule not in sizes and root.waiting]
        self._resized(changed + lapsed)

    def change(self, rules: Iterable[str], size: Size | None) -> None:
        changed = {**self._root.changed, **(new := dict.fromkeys(rules, size))}
        self._root.changed = {rule: size for rule, size in changed.items() if size}
        self._resized(new)

    def _resized(self, rules: Iterable[str]) -> None:
        root = self._root
        self._by_rule = root.declared | root.changed
        if root.waiting:
            root.to_review |= {rule: self._rows.next_number() for rule in rules}
