"""Lists made of rows behave as a plain sorted list does, through failed steps and alternating workers."""

import random
from bisect import insort
from contextlib import suppress
from functools import partial

import pytest

from potatoq.core.errors import StorageError
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.lists import Lists
from potatoq.core.flow.records import TIMERS, Node, Timer, Timers
from potatoq.core.storage.memory.flow import MemoryFlowStore


def timer(number):
    return Timer(float(number), 0, "")


def bound(item):
    return Timer(item.at, item.number, "")


def change(draw, most, model, fails, step):
    lists, top = Lists(step.rows, Node[Timer], most, bound), step.rows.get(TIMERS, Timers).list
    for _ in range(draw.choice((1, 2, 6))):
        action, count = draw.choice(("add", "add", "pop", "take", "look")), draw.choice((1, 2, 5, 40))
        if action == "add":
            start, stride = draw.randrange(1000), draw.choice((1, -1, 0, 37))
            for index in range(count):
                item = Timer(float((start + stride * index) % 1000), step.rows.next_number(), "row")
                lists.add(top, item)
                insort(model, Timer(item.at, item.number, item.row))
        elif action == "pop":
            for _ in range(min(count, len(model))):
                item = lists.pop(top)
                assert item == model.pop(0)
                item.at = -1.0  # it is the caller's now
        elif action == "take":
            last = timer(draw.randrange(1000))
            wanted, taken = (
                [each for each in model[:count] if each <= last],
                lists.take_up_to(top, last, count),
            )
            assert taken == wanted
            del model[: len(taken)]
        elif model:
            lists.load_ends([top], both=True)
            assert [lists.first(top)] == lists.firsts([top]) == model[:1]
            assert (front := lists.front(top, count)) == model[: len(front)]
            assert 0 < len(front) <= count
        assert bool(top) == bool(model)
    if fails:
        raise StorageError("failed")
    return model


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 300))]
)
def test_a_list_gives_its_items_in_order_and_leaves_no_rows(seed):
    draw, store, model = random.Random(seed), MemoryFlowStore(lambda: 0.0), []
    most, ledgers = (2, 4, 16)[seed % 3], [Ledger(store), Ledger(store)]
    for _ in range(200):
        ledger, fails = ledgers[draw.random() < 0.2], draw.random() < 0.1
        with suppress(StorageError):
            model = ledger.step(then=partial(change, draw, most, model.copy(), fails))

    def empty(step):
        lists, top = Lists(step.rows, Node[Timer], most), step.rows.get(TIMERS, Timers).list
        return [lists.pop(top) for _ in model]

    assert ledgers[0].step(then=empty) == model
    assert list(store.rows) == ["root"]
