"""What a client sees of a fleet with a worker of each kind. It runs under both Celery and potatoq."""

import time
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from celery import chain, chord, group
from celery.exceptions import TaskRevokedError
from fleet import Refused, app, echo, expand, hop, noted, on_error, refuse, trail

KINDS = ("celery", "potatoq")
ORDERS = (KINDS, KINDS[::-1])
TYPED = [
    datetime(2030, 1, 2, 3, tzinfo=UTC),
    date(2030, 1, 2),
    Decimal("1.10"),
    UUID(int=7),
    b"\xff",
    2**70,
    "é",
]


def value(result):
    return result.get(timeout=60)


def error(result):
    try:
        value(result)
    except Exception as raised:
        return raised
    raise AssertionError("it succeeded")


def typed_values_come_back():
    for kind in KINDS:
        for options in ({}, {"compression": "zlib"}, {"priority": 3}):
            result = echo.apply_async(TYPED, {"nested": {"x": TYPED}}, queue=kind, **options)
            assert value(result) == [kind, TYPED, {"nested": {"x": TYPED}}]
        assert (result.name, result.worker, result.retries) == ("echo", f"{kind}@h", 0)


def errors_keep_their_class():
    for kind in KINDS:
        result = refuse.apply_async(queue=kind, link_error=on_error.si(kind).set(queue="potatoq"))
        raised = error(result)
        assert (type(raised), raised.args) == (Refused, ("no", 1))
        assert "in refuse" in result.traceback


def times_are_kept():
    due = time.time() + 1
    delayed = [noted.apply_async(["eta"], eta=datetime.fromtimestamp(due, UTC), queue=kind) for kind in KINDS]
    stale = [noted.apply_async(["expired"], countdown=1, expires=0.9, queue=kind) for kind in KINDS]
    assert all(value(result) >= due for result in delayed)
    assert all(isinstance(error(result), TaskRevokedError) for result in stale)


def retries_cross_over():
    for first, second in ORDERS:
        assert value(hop.apply_async([second], queue=first, headers={"tenant": "t"})) == [second, 1, "t"]


def chains_cross_over():
    for first, second in ORDERS:
        steps = [trail.s([]).set(queue=first), trail.s().set(queue=second), trail.s().set(queue=first)]
        assert value(chain(steps)()) == [first, second, first]
        broken = chain(trail.s([]).set(queue=first), refuse.s().set(queue=second), trail.s().set(queue=first))
        assert isinstance(error(broken()), Refused)


def chords_cross_over():
    for first, second in ORDERS:
        header = [trail.s([]).set(queue=kind) for kind in (first, second) * 3]
        assert value(chord(header, trail.s().set(queue=second))()) == [[first], [second]] * 3 + [second]

        fan_out = group(trail.s().set(queue=kind) for kind in KINDS)
        flow = trail.s([]).set(queue=first) | fan_out | trail.s().set(queue=second)
        assert value(flow()) == [[first, "celery"], [first, "potatoq"], second]

        assert value(expand.apply_async(KINDS, queue=first)) == [["celery"], ["potatoq"]]

        body = noted.si("body").set(queue=first).on_error(on_error.si("chord").set(queue=second))
        failing = chord([trail.s([]).set(queue=first), refuse.s().set(queue=second)], body)()
        assert type(error(failing)).__name__ in ("ChordError", "Refused")


def both_kinds_obey():
    inspect = app.control.inspect([f"{kind}@h" for kind in KINDS], timeout=30)
    assert inspect.ping() == {f"{kind}@h": {"ok": "pong"} for kind in KINDS}
    theirs, ours = (inspect.registered()[f"{kind}@h"] for kind in KINDS)
    assert theirs == ours
    theirs, ours = (inspect.stats()[f"{kind}@h"] for kind in KINDS)
    assert theirs.keys() == ours.keys()
    theirs, ours = (inspect.active_queues()[f"{kind}@h"][0] for kind in KINDS)
    assert repr(theirs).replace("celery", "potatoq") == repr(ours)

    stuck = [noted.apply_async(["stuck", 120], queue=kind) for kind in KINDS]
    while not all((active := inspect.active()).values()):
        time.sleep(0.05)
    theirs, ours = (active[f"{kind}@h"][0] for kind in KINDS)
    assert theirs.keys() == ours.keys()
    app.control.revoke([result.id for result in stuck], terminate=True)
    assert all(isinstance(error(result), TaskRevokedError) for result in stuck)


def main():
    typed_values_come_back()
    errors_keep_their_class()
    times_are_kept()
    retries_cross_over()
    chains_cross_over()
    chords_cross_over()
    both_kinds_obey()
