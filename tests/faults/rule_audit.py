"""Checks each flow rule against the ledger, whose lines are in the order in which things happened.

A run that was taken from its worker may have gone on there, as that of a silent worker does. So it is left
out when runs are counted and ordered, with any retry that it sent. Blame finds too many such runs.
"""

from collections import defaultdict

from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.records import Gate
from potatoq.core.flow.rows import decoder
from tests.faults.ruled import BATCH, FLOOD, LIMIT, MERGED, PERIOD, RATE, key_of, kind_of, number_of


def unfinished(store):
    """How many calls wait, and how many workers hold some."""
    _, root, has_mail = Ledger(store).peek()
    return sum(root.waiting.values()) + len(root.holders) + has_mail


def problems(found, app, slots):
    taken = found.with_members(found.failures()) | {name for name, count in found.starts.items() if count > 1}
    events = defaultdict(list)
    for event, name, at in found.events:
        if name not in taken and name.removesuffix("/retry") not in taken:
            kind = "limited" if kind_of(name) == "late" else kind_of(name)
            events[kind, key_of(name)].append((event, name, at))

    def each_key(kind, check, *rest):
        return [name for (each, _), of_key in events.items() if each == kind for name in check(of_key, *rest)]

    return {
        "over a Limit": each_key("limited", _beyond, LIMIT),
        "over a Rate": each_key("rated", _too_soon, slots),
        "beside an equal call": each_key("unique", _beyond, 1),
        "beside another of their order": each_key("ordered", _beyond, 1),
        "out of order": each_key("ordered", _overtaken, found.confirmed),
        "left behind another tenant's flood": each_key("fair", _served_last),
        "batches too large or of mixed keys": [
            name
            for name, calls in found.batches.items()
            if len(calls) > BATCH or len({*map(key_of, calls)}) > 1
        ],
        "with a wrong result under a rule": _wrong_results(found, app.backend),
        "rows left in flow control": _left_over(app.broker.store.flow),
        "Unique keys left locked": _locked(found, app),
    }


def _beyond(events, most):
    running = set()
    for event, name, _ in events:
        if event == "end":
            running.discard(name)
        elif running.add(name) or len(running) > most:
            yield name


def _too_soon(events, slots):
    """A task notes its start itself, so each slot may note one late, and in the next window."""
    starts = sorted((at, name) for event, name, at in events if event == "start")
    pairs = zip(starts, starts[RATE + slots :], strict=False)
    return [name for (first, _), (at, name) in pairs if at - first < PERIOD]


def _overtaken(events, confirmed):
    """A send that failed may have arrived at any time."""
    last = 0
    for event, name, _ in events:
        if event == "start" and name.removesuffix("/retry") in confirmed:
            if number_of(name) < last:
                yield name
            last = max(last, number_of(name))


def _served_last(events):
    """The quiet tenant's call was sent last, and is due second. Each time it is put back costs it a turn."""
    starts = [name for event, name, _ in events if event == "start"]
    return starts[-1:] if len(starts) > FLOOD and starts[-1] == max(starts, key=number_of) else []


def _wrong_results(found, backend):
    failed = found.with_members(found.failures())
    failed_keys = {(kind_of(name), key_of(name)) for name in failed if kind_of(name) in MERGED}

    def is_right(name, state, result):
        kind = kind_of(name)
        if type(result).__name__ == "WorkerLostError":
            return name in failed or (kind, key_of(name)) in failed_keys
        if state != "SUCCESS" or result not in found.ended or kind == "batched":
            return state == "SUCCESS" and result == name and name in found.ended
        is_stale = kind == "debounced" and result in found.confirmed and number_of(result) < number_of(name)
        return (kind_of(result), key_of(result)) == (kind, key_of(name)) and not is_stale

    wrong = []
    for name in sorted(found.confirmed):
        if kind_of(name) in (*MERGED, "batched"):
            meta = backend.get_task_meta(found.ids.get(name, name), cache=False)
            if not is_right(name, meta["status"], meta["result"]):
                wrong.append((name, meta["status"], meta["result"]))
    return wrong


def _left_over(store):
    """A rate remembers its starts, and the store what has arrived. Nothing else may stay."""
    left = [key for prefix in ("l:", "h:", "o:", "u:", "r:", "w:", "m:") for key, _ in store.scan(prefix)]
    return left + [key for key, data in store.scan("g:") if decoder(Gate)(data).held]


def _locked(found, app):
    """With nothing waiting, a new call must be queued, and so get an id that no other has had."""
    used = found.confirmed | {*found.ids.values()}
    keys = sorted({key_of(name) for name in found.confirmed if kind_of(name) == "unique"})
    return [key for key in keys if app.tasks["ruled.unique"].delay(key, "last").id in used]
