import itertools
import threading
from types import SimpleNamespace

import pytest

from potatoq.monitor import snapshot
from potatoq.monitor.snapshot import Snapshot
from tests.support.waiting import wait_until


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(snapshot, "time", clock)
    return clock


def test_a_slow_reading_holds_up_nobody():
    readings, may_end = iter([1, 2]), threading.Semaphore(1)
    shared = Snapshot(lambda: may_end.acquire() and next(readings))
    assert shared.get() == 1
    shared.expire()
    assert [shared.get() for _ in range(5)] == [1] * 5
    may_end.release()
    wait_until(lambda: shared.get() == 2)


@pytest.mark.parametrize(
    ("durations", "rest"), [((0.001, 0.001), 1), ((5, 0.001), 1), ((0.1, 0.1), 10), ((5, 5), 30)]
)
def test_the_rest_is_in_proportion_to_the_work_unless_that_was_slow_only_once(clock, durations, rest):
    numbers, takes = itertools.count(1), itertools.cycle(durations)

    def read():
        clock.now += next(takes)
        return next(numbers)

    shared = Snapshot(read)
    for pause, expected in (0, 1), (60, 2), (rest * 0.9, 2), (rest * 0.2, 3):
        clock.now += pause
        assert shared.get(oldest=0) == expected


def test_a_failed_reading_is_raised_until_one_succeeds(clock):
    divisors = iter([0, 1])
    shared = Snapshot(lambda: 7 // next(divisors))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            shared.get()
    clock.now += 2
    assert shared.get(oldest=0) == 7
