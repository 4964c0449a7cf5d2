"""Looking at the calls that wait, and changing them by hand. These methods raise StorageError."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from potatoq.core.control.revoking import STAMP_PREFIX
from potatoq.core.errors import StorageRefused
from potatoq.core.flow import deliveries
from potatoq.core.flow.deliveries import FIRST_SEQ
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.lines import FOLLOWERS
from potatoq.core.flow.policy import rule_id
from potatoq.core.flow.records import Grant, Line, Mark, Size, Submission
from potatoq.core.flow.rows import decoder, encode
from potatoq.core.flow.rules import MOST_PLACES, PERIODS, Limit, Rate, parse_rate, whole_number
from potatoq.core.flow.step import Step
from potatoq.core.storage.ports.flow import FlowStore, Post
from potatoq.core.storage.ports.queues import Delivery, Depth, Holder, Requeue, Settlement
from potatoq.core.support.ids import uuid
from potatoq.core.support.text import did_you_mean

_AT_ONCE = 1000
_LEASE = 300.0


class Waiting(NamedTuple):
    """Calls that wait for the same reason. A `rule` is its kind and name, such as `Rate crm`."""

    queue: str
    task: str
    rule: str
    key: str
    calls: int


class LimitStatus(NamedTuple):
    """A `Limit` or a `Rate`. Its name and its values are as `set_limit` takes them."""

    kind: str
    name: str
    declared: int | str | None  # None if only its change is left
    changed: int | str | None


def _spelt(size: Size | None) -> int | str | None:
    if size is None:
        return None
    if not size.period:
        return size.places
    unit = next((unit for unit in "dhm" if size.period % PERIODS[unit] == 0), "s")
    count = size.period / PERIODS[unit]
    return f"{size.places}/{unit}" if count == 1 else f"{size.places}/{count:.9g}{unit}"


def _chunks(keys: Iterator[str]) -> Iterator[list[str]]:
    return iter(lambda: list(islice(keys, _AT_ONCE)), [])


def _next_sent_at(step: Step) -> dict[str, float | None]:
    return {queue: step.next_sent_at(queue) for queue in step.root.ready}


def review_changes(ledger: Ledger) -> None:
    """Let go of what no longer has to wait, now that rules have changed."""
    for prefix, number in list(ledger.last.root.to_review.items()):
        for keys in _chunks(key for key, _ in ledger.store.scan(prefix)):
            ledger.step(partial(Step.review, keys=keys))
        ledger.step(partial(_note_review, prefix, number))


def _note_review(prefix: str, number: int, step: Step) -> None:
    if step.root.to_review.get(prefix) == number:
        del step.root.to_review[prefix]


class Steering:
    def __init__(self, store: FlowStore, clock: Callable[[], float] | None = None) -> None:
        self._store, self._ledger = store, Ledger(store, clock)

    def depths(self) -> dict[str, Depth]:
        """A call counts as ready unless it is due later."""
        oldest: dict[str, float | None] = {}
        with suppress(StorageRefused):  # a monitor may have no right to write
            self._ledger.catch_up()
            if self._ledger.last.root.ready:
                oldest = self._ledger.step(then=_next_sent_at) or {}
        root = self._ledger.last.root
        return {
            name: Depth(count - (later := root.delayed.get(name, 0)), later, oldest.get(name))
            for name, count in root.waiting.items()
        }

    def waiting(self) -> list[Waiting]:
        """Most calls first. It reads a row for each key."""
        counts: Counter[tuple[str, str, str, str]] = Counter()
        for data in dict(self._store.scan("l:")).values() if self.depths() else ():
            if (line := decoder(Line)(data)).count and line.waits_for:
                counts[line.waits_for] += line.count
        return [Waiting(*reason, count) for reason, count in counts.most_common()]

    def limits(self, own: Mapping[str, Size]) -> list[LimitStatus]:
        """`own` has the rules of this process's tasks, for those that no worker has declared yet."""
        root = self._ledger.peek().root
        declared = {**own, **root.declared}
        return [
            LimitStatus(*rule.partition(" ")[::2], _spelt(declared.get(rule)), _spelt(root.changed.get(rule)))
            for rule in sorted({*declared, *root.changed})
        ]

    def set_limit(self, name: str, value: int | str | None, known: Collection[str]) -> None:
        """`known` has the rules of this process's tasks, which workers may not have declared yet."""
        known = {*known, *(root := self._ledger.peek().root).declared, *root.changed}
        kinds = (Limit, Rate) if value is None else (Rate,) if isinstance(value, str) else (Limit,)
        size = None
        if value is not None:
            size = (
                Size(*parse_rate(value))
                if isinstance(value, str)
                else Size(whole_number(value, "A limit", 0, MOST_PLACES))
            )
        if not (rules := [rule for kind in kinds if (rule := rule_id(kind, name)) in known]):
            raise LookupError(_unknown(name, kinds[0].__name__ if size else "Limit or Rate", known))
        self._ledger.step(lambda step: step.declarations.change(rules, size))
        review_changes(self._ledger)

    def revoke(self, task_ids: Sequence[str]) -> None:
        """Free the keys that these calls, or stamps, have while they wait. Workers drop the calls."""
        _, root, has_mail = self._ledger.peek()
        if has_mail or root.waiting:
            self._store.release(task_ids)
            self._store.post(Post([encode(Submission(revoked=list(task_ids)))], {}))
        if root.waiting and (stamps := {each for each in task_ids if each.startswith(STAMP_PREFIX)}):
            for lines in _chunks(decoder(Mark)(data).id for _, data in self._store.scan("r:")):
                self._ledger.step(partial(Step.revoke_firsts, lines=lines, revoked=stamps))

    def remove(self, queues: Collection[str], send: Callable[[list[Delivery]], None] | None = None) -> int:
        """Delete the calls that wait for these queues, and count them. `send` gets them first, as held."""
        waiting = self._ledger.catch_up().root.waiting
        total, found, most = 0, 1, sum(waiting.get(name, 0) for name in set(queues))
        while found and total < most:  # again, for those that moved to another line meanwhile
            before = total
            # Followers first, since they were sent before the debounced call that they follow.
            for keys in _chunks(key for prefix in (FOLLOWERS, "l:") for key, _ in self._store.scan(prefix)):
                count = _AT_ONCE
                while count == _AT_ONCE and total < most:
                    total += (count := self._remove_some(keys, queues, send))
            found = total - before
        return total

    def _remove_some(
        self, keys: list[str], queues: Collection[str], send: Callable[[list[Delivery]], None] | None
    ) -> int:
        holder, held = Holder(uuid(), uuid()), list[Delivery]()

        def remove(step: Step) -> int:
            calls = step.remove(keys, lambda call: call.terms.queue in queues, _AT_ONCE)
            if send:
                step.hold(holder, grants := [Grant([call], "moved") for call in calls], FIRST_SEQ)
                step.renew(holder.id, _LEASE)
                held[:] = deliveries.deliver(step, dict(enumerate(grants, FIRST_SEQ)))
            else:
                step.drop(calls)
            return len(calls)

        count = self._ledger.step(then=remove) or 0
        if send and held:
            settlement = Settlement(requeued=list(map(Requeue, held)))
            try:
                send(held)
                settlement = Settlement(done=held)
            finally:
                self._ledger.step(lambda step: deliveries.settle(step, holder.id, settlement))
        return count


def _unknown(name: str, kind: str, known: Collection[str]) -> str:
    if rule_id(Rate, name) in known:
        return f"{name!r} is a Rate, so give it a value like '10/s'."
    if rule_id(Limit, name) in known:
        return f"{name!r} is a Limit, so give it a whole number."
    return f"No {kind} has the name {name!r}.{did_you_mean(name, [each.partition(' ')[2] for each in known])}"
