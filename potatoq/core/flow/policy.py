"""One task's rules, checked against each other and its parameters, and the terms that they give each call."""

from __future__ import annotations

import base64
import hashlib
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from potatoq.core.control.revoking import stamp_keys
from potatoq.core.flow import keys
from potatoq.core.flow.records import Call, Group, Merge, Size, Terms
from potatoq.core.flow.rows import decoder, encode
from potatoq.core.flow.rules import (
    Batch,
    Debounce,
    Fair,
    Key,
    Limit,
    Ordered,
    Rate,
    Rule,
    Unique,
    parse_rate,
    span,
)
from potatoq.core.support.instants import rate
from potatoq.core.wire.task import BATCH_HEADER, Embed, Headers, instant

R = TypeVar("R", bound=Rule)
Arguments = tuple[Sequence[Any], Mapping[str, Any]]

_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
_CONTRADICTIONS = {
    (Debounce, Ordered): "Debounce drops calls that Ordered would run",
    (Debounce, Unique): "Debounce keeps the last call, and Unique the first",
    (Debounce, Batch): "Debounce leaves one call, where Batch gathers many",
    (Unique, Batch): "a batch has no one outcome for a repeated call to share",
}
_LONGEST_QUEUE = 255  # it is part of keys that PostgreSQL indexes
_UNREADABLE = "?"  # the key of each call whose arguments give none


def _flattened(option: object) -> list[object]:
    if isinstance(option, list | tuple | set | frozenset):
        return [each for part in option for each in _flattened(part)]
    return [option]


def rules_in(option: object) -> list[Rule]:
    """Anything else is the project's own attribute, which happens to have this name."""
    given = _flattened(option)
    for each in given:
        if isinstance(each, type) and issubclass(each, Rule):
            raise TypeError(f"flow takes {each.__name__}(...), not the class {each.__name__}.")
    rules = [each for each in given if isinstance(each, Rule)]
    if rules and len(rules) < len(given):
        raise TypeError(
            f"flow takes the rules of potatoq.flow, not {next(e for e in given if e not in rules)!r}."
        )
    return rules


def rule_id(kind: type[Rule], name: str) -> str:
    return f"{kind.__name__} {name}"


def size_of(rule: Limit | Rate) -> Size:
    return Size(rule.n) if isinstance(rule, Limit) else Size(*parse_rate(rule.rate))


def ordered_tasks(policies: Iterable[Policy]) -> frozenset[str]:
    """Those for which it matters which of two calls was sent first."""
    return frozenset(each.task for each in policies if each.ordered or each.debounce)


def batch_header(calls: list[Call]) -> str:
    """A batch that is sent again waits as its first call did, but is not gathered with others."""
    first, members = calls[0], tuple(each.id for each in calls)
    terms = replace(first.terms, batch_size=0)
    return base64.b64encode(
        encode(Call(0.0, 0, first.id, "", 0, first.line, terms, members=members))
    ).decode()


class Policy:
    """Raises ValueError for rules that cannot hold. A `rate_limit` is one more `Rate`."""

    def __init__(
        self,
        task: str,
        rules: Sequence[Rule],
        signature: inspect.Signature,
        rate_limit: str | float | None = None,
        keeps_results: Callable[[], bool] = lambda: True,
    ) -> None:
        self.task, self._rules, self._keeps_results = task, rules, keeps_results
        self.sizes: dict[str, Size] = {}
        try:
            self._check()
            self.batch = self._one(Batch)
            self._signature = _ANY_ARGUMENTS if self.batch else signature
            self.ordered, self._fair = self._one(Ordered), self._one(Fair)
            self.unique, self.debounce = self._one(Unique), self._one(Debounce)
            self._key_of = {id(each): keys.reader(each.key, self._signature) for each in rules}
            self._groups = self._group_gates(rate(rate_limit))
        except ValueError as error:
            raise ValueError(f"Task {task!r}: {error}") from None
        if self.unique and self.unique.key is None:
            self._key_of[id(self.unique)] = keys.of_all_arguments(signature)
        self._order = self._name(self.ordered) if self.ordered else ""
        self._wait = span(self.batch.wait, "") if self.batch else 0.0
        shape = sorted(f"{self._name(each)} {keys.label(each.key)}" for each in rules)
        quiet = self.debounce and (self.debounce.seconds, self.debounce.max_wait)
        text = ascii((task, shape, sorted(self.sizes), self.batch and self.batch.size, self._wait, quiet))
        # Of all that decides a call's terms, but for the sizes of limits and rates.
        self.digest = hashlib.blake2b(text.encode(), digest_size=4).hexdigest() if rules else ""

    def _one(self, kind: type[R]) -> R | None:
        return next((each for each in self._rules if isinstance(each, kind)), None)

    def _check(self) -> None:
        counts = Counter(map(type, self._rules))
        for kind, count in counts.items():
            if count > 1 and kind not in (Limit, Rate):
                raise ValueError(f"it can have only one {kind.__name__}.")
        for (first, second), reason in _CONTRADICTIONS.items():
            if counts[first] and counts[second]:
                raise ValueError(f"{first.__name__} and {second.__name__} contradict each other: {reason}.")

    def _name(self, rule: Rule) -> str:
        """It stays the same when rules are added or their numbers change, since it names what is stored."""
        period = f"/{size_of(rule).period:g}s" if isinstance(rule, Rate) else ""
        return rule_id(type(rule), rule.name or f"{self.task}({keys.label(rule.key)}){period}")

    def _group_gates(self, per_second: float) -> list[tuple[keys.KeyOf, tuple[str, ...], tuple[Size, ...]]]:
        by_key: dict[Key, list[str]] = {}
        for rule in self._rules:
            if isinstance(rule, Limit | Rate):
                name = self._name(rule)
                while name in self.sizes and callable(rule.key) and not rule.name:
                    name += "'"
                if name in self.sizes:
                    raise ValueError(f"it has two rules for {name}.")
                self.sizes[name] = size_of(rule)
                by_key.setdefault(tuple(rule.key) if isinstance(rule.key, list) else rule.key, []).append(
                    name
                )
        if per_second:
            places = math.ceil(per_second / 10)  # nearly as even as a `rate_limit` alone
            self.sizes[name := rule_id(Rate, f"{self.task}.rate_limit")] = Size(places, places / per_second)
            by_key.setdefault(None, []).append(name)
        return [
            (
                keys.reader(key, self._signature),
                tuple(sorted(names)),
                tuple(self.sizes[each] for each in sorted(names)),
            )
            for key, names in sorted(by_key.items(), key=lambda item: item[0] is None)
        ]

    def call(
        self,
        headers: Headers,
        arguments: Arguments | None,
        embed: Embed | None,
        queue: str,
        rank: int,
    ) -> Call:
        """Raises whatever a key's function does.

        Calls with no `arguments` share one key, and those with no `embed` are not merged.
        """
        if len(queue) > _LONGEST_QUEUE:
            raise ValueError(
                f"Task {self.task!r} has rules, so its queue's name may have {_LONGEST_QUEUE} characters."
            )
        if self.batch and BATCH_HEADER in headers:
            call: Call = decoder(Call)(base64.b64decode(headers[BATCH_HEADER]))
            call.terms = replace(call.terms, queue=queue, rank=rank)
            call.line = call.line if call.terms.order else f"l:b:{headers['id']}"
        else:
            call = self._call(headers, arguments, embed, queue, rank)
        if headers.get("eta"):
            call.due = instant(headers["eta"])
        if headers.get("expires"):
            call.expires = instant(headers["expires"])
        if (stamps := headers.get("stamps")) and isinstance(stamps, dict):
            call.stamps = tuple(filter(str.isprintable, stamp_keys(stamps)))
        return call

    def _call(
        self, headers: Headers, arguments: Arguments | None, embed: Embed | None, queue: str, rank: int
    ) -> Call:
        def key_of(read: keys.KeyOf) -> str:
            return read(*arguments) if arguments else read((), {}) if read is keys.whole else _UNREADABLE

        groups = tuple([Group(key_of(read), names, sizes) for read, names, sizes in self._groups])
        tenant, weight = self._tenant(key_of(self._key_of[id(self._fair)])) if self._fair else ("", 1.0)
        order = (self._order, key_of(self._key_of[id(self.ordered)])) if self.ordered else None
        size, batch_key = 0, ""
        if self.batch and "periodic" not in headers:
            size, batch_key = self.batch.size, key_of(self._key_of[id(self.batch)])
        terms = Terms(
            queue, self.task, rank, groups, tenant, weight, order, size, self._wait, batch_key, self.digest
        )
        merge = None
        if arguments and embed is not None and (self.unique or self.debounce):
            merge = self._merge(headers, arguments, embed)
        if order:
            line = f"l:o:{order[0]}|{order[1]}"
        elif merge and merge.seconds:
            line = f"l:d:{merge.key}"
        else:
            line = "\t".join(
                [f"l:k:{queue}|{self.task}|{rank}|{size}", tenant, batch_key, *[each.key for each in groups]]
            )
        return Call(0.0, 0, str(headers["id"]), "", 0, line, terms, merge=merge)

    def _tenant(self, key: str) -> tuple[str, float]:
        assert self._fair
        weight = self._fair.weight(key) if self._fair.weight and key != _UNREADABLE else 1.0
        if not isinstance(weight, int | float) or not 1e-3 <= weight <= 1e6:
            raise ValueError(
                f"Task {self.task!r}: the weight of {key!r} is {weight!r}, not from 0.001 to 1,000,000."
            )
        return f"={key}", float(weight)  # so that the empty key is a tenant too

    def _merge(self, headers: Headers, arguments: Arguments, embed: Embed) -> Merge | None:
        """A call whose workflow needs an outcome is merged only if that outcome will be stored."""
        is_awaited = any(embed.values()) or "periodic" in headers
        keeps_result = self._keeps_results() and not headers.get("ignore_result")
        if is_awaited and not keeps_result:
            return None
        key = f"{self.task}|{self._key_of[id(self.unique or self.debounce)](*arguments)}"
        is_quiet = not keeps_result
        if rule := self.debounce:
            longest = math.inf if rule.max_wait is None else span(rule.max_wait, "")
            return Merge(key, False, span(rule.seconds, ""), longest, is_quiet)
        return Merge(key, bool(self.unique and self.unique.until == "started"), is_quiet=is_quiet)
