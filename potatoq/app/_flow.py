"""Reads a task's `flow` option."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from potatoq.core.flow.policy import Policy, rule_id, rules_in, size_of
from potatoq.core.flow.rules import Batch, Limit, Rate
from potatoq.core.support.functions import signature_of

if TYPE_CHECKING:
    from potatoq.app.task import Task


def check(function: Callable[..., object], options: Mapping[str, Any]) -> None:
    if rules := rules_in(options["flow"]):
        parameters = list(signature_of(function).parameters.values())[bool(options.get("bind")) :]
        Policy(options.get("name") or function.__name__, rules, inspect.Signature(parameters))


def contradictions(task: str, option: object, others: Callable[[], Mapping[str, object]]) -> dict[str, str]:
    """The other tasks that give one of this task's named rules another size, and what to say of each.

    `others` gives each task's `flow` by the task's name.
    """
    if not (own := _named(option)):
        return {}
    return {
        other: f"Task {task!r}: {name} is {_size(own[name])} here, but {_size(rule)} in the task {other!r}. "
        "Rules with one name are one rule, so give them the same size or different names."
        for other, its_option in others().items()
        for name, rule in _named(its_option).items()
        if other != task and name in own and size_of(rule) != size_of(own[name])
    }


def _named(option: object) -> dict[str, Limit | Rate]:
    sized = [each for each in rules_in(option) if isinstance(each, Limit | Rate)]
    return {rule_id(type(each), each.name): each for each in sized if each.name}


def _size(rule: Limit | Rate) -> object:
    return rule.n if isinstance(rule, Limit) else rule.rate


def policy_of(task: Task) -> Policy | None:
    if not (rules := rules_in(task.flow)):
        return None
    rate_limit = None if task.app.conf.worker_disable_rate_limits else task.rate_limit
    return Policy(task.name, rules, signature_of(task.run), rate_limit, lambda: task.backend.is_enabled)


def is_batched(option: object) -> bool:
    return any(isinstance(rule, Batch) for rule in rules_in(option))
