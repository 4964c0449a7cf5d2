"""How a program reports what it sees, in a form that is the same from run to run."""

import functools
import inspect
import json
import linecache
import re
import sys
import types
import warnings
from collections import UserList

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MASKS = {
    re.compile(r"0x[0-9a-f]{6,}"): "0x",
    re.compile(r"gen\d+@"): "gen@",
    re.compile(r"\b(celery|potatoq)\.exceptions\b"): "exceptions",
}
NOT_GIVEN = object()


def plain(value):
    """JSON's types, with the name of any other kept beside its content."""
    kind = type(value)
    if value is None or kind in (str, int, bool):
        return value
    if kind in (list, types.GeneratorType):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        items = {str(key): plain(value[key]) for key in sorted(value.keys(), key=str)}
        if isinstance(items.get("stamped_headers"), list):
            items["stamped_headers"].sort()
        for members in ("tasks", "header"):  # a list or a tuple, by how the workflow came about
            if isinstance(items.get(members), dict) and "tuple" in items[members]:
                items[members] = items[members]["tuple"]
        return items if kind is dict else {kind.__name__: items}
    if kind is tuple:
        return {"tuple": [plain(each) for each in value]}
    if kind in (set, frozenset):
        return {"set": sorted(map(repr, value))}
    if isinstance(value, list | UserList):
        return [plain(each) for each in value]
    return value.__name__ if inspect.isclass(value) else repr(value)


def steady(value):
    """Number ids by first appearance, so that which of them are equal is still compared."""
    numbers = {}
    text = UUID.sub(lambda id: f"id{numbers.setdefault(id[0], len(numbers) + 1)}", json.dumps(value))
    for pattern, mask in MASKS.items():
        text = pattern.sub(mask, text)
    return json.loads(text)


def outcome(probe):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            seen = {"value": plain(probe())}
        except Exception as error:
            seen = {"raised": type(error).__name__, "text": str(error)}
    if names := sorted({each.category.__name__ for each in caught} - {"ResourceWarning"}):
        seen["warned"] = names
    return steady(seen)


def _report(probe, label, **more):
    code = inspect.unwrap(probe).__code__
    source = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    label = label or (source if probe.__name__ == "<lambda>" else probe.__name__)
    line = {"label": f"line {code.co_firstlineno}: {label}", "seen": outcome(probe), **more}
    print("\nSEEN", json.dumps(line), file=sys.__stdout__, flush=True)


def see(*probes, label=None):
    """Report what each function returns, raises and warns of. Also a decorator."""
    for probe in probes:
        _report(probe, label)


def see_each(probe, *cases):
    for case in cases:
        _report(functools.wraps(probe)(lambda case=case: probe(case)), f"{probe.__name__}: {_shown(case)}")


def _shown(case):
    if code := getattr(case, "__code__", None):
        return linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return steady(repr(case))


def see_better(probe, expected):
    """A deliberate difference: potatoq must give `expected`, and Celery something else."""
    _report(probe, None, expected=steady(plain(expected)))


def error_of(function, *args, **kwargs):
    """The class of the error, for where its wording is each product's own."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return type(error)
    return None


def family(result):
    """The shape of a result: its kind, id, members and parents."""
    if result is None:
        return None
    shape = {"kind": type(result).__name__, "id": result.id, "parent": family(result.parent)}
    if hasattr(result, "results"):
        shape["members"] = [family(each) for each in result.results]
    return shape


def named(function, name="task"):
    """Celery cannot make a task of a function called <lambda>."""
    function.__name__ = name
    return function
