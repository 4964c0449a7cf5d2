"""How send options combine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from potatoq.utils.functional import maybe_list

Options = dict[str, Any]

LINKS = ("link", "link_error")
# A task's place in a group or chord. Only the tasks that end a workflow take these.
MEMBERSHIP = ("group_id", "chord", "group_index")
# Once a signature has one of these, a later call cannot move it to another group or drop its stamps.
KEPT_ONCE_SET = frozenset({"group_id", "stamped_headers"})


def given(options: Mapping[str, Any]) -> Options:
    """Without the options that are None, which stands for "not given"."""
    return {name: value for name, value in options.items() if value is not None}


def overlay(own: Options, call: Mapping[str, Any]) -> Options:
    merged = {**own, **call}
    for name in KEPT_ONCE_SET:
        if own.get(name) is not None:
            merged[name] = own[name]
    return merged


def take(options: Options, *names: str) -> Options:
    """Remove `names` from `options`, and return those that had a value."""
    return given({name: options.pop(name, None) for name in names})


def as_list(links: Any) -> list[Any]:
    """A link option holds None, one signature or several."""
    return [] if links is None else list(maybe_list(links))
