import itertools
import json
from functools import reduce
from unittest import mock

import pytest

from potatoq import chain, chord, group
from potatoq.canvas import limits
from potatoq.contrib.testing.worker import start_worker
from tests.support.apps import take_requests


@pytest.fixture
def count(memory_app):
    @memory_app.task
    def count(given=0):
        return (sum(given) if isinstance(given, list) else given) + 1

    return count


def round_trips(app, send):
    with mock.patch.object(app.broker.queues, "send", wraps=app.broker.queues.send) as spy:
        send()
    return [call.args[0] for call in spy.call_args_list]


def test_a_group_of_ten_thousand_takes_ten_round_trips(memory_app, count):
    trips = round_trips(memory_app, group(count.s(i) for i in range(10_000)).delay)
    assert len(trips) == 10
    assert [request.args for request in take_requests(memory_app)] == [[i] for i in range(10_000)]


def test_a_members_message_does_not_grow_with_its_chord(memory_app, count):
    def largest(size):
        trips = round_trips(memory_app, chord((count.s() for _ in range(size)), count.s()).delay)
        return max(len(each.message.body) for trip in trips for each in trip)

    assert largest(2000) == largest(2)


def test_a_message_grows_in_step_with_the_chords_in_its_chain(memory_app, count):
    def size(stages):
        steps = [step for _ in range(stages) for step in (count.s(), group(count.s(), count.s()))]
        [[sent]] = round_trips(memory_app, chain(steps).delay)
        return len(sent.message.body)

    assert size(200) < 2.1 * size(100)


def test_a_large_chord_adds_up(memory_app, count):
    with start_worker(memory_app):
        assert chord((count.s() for _ in range(3000)), count.s()).delay().get(timeout=120) == 3001


def test_the_longest_chain_can_be_sent_and_shown(memory_app, count):
    longest = chain(count.s() for _ in range(limits.MAX_STEPS))
    result = longest.delay()
    [request] = take_requests(memory_app)
    assert len(request.chain) == limits.MAX_STEPS - 1
    assert request.chain[0]["options"]["task_id"] == result.id
    assert repr(longest).count("|") == limits.MAX_STEPS - 1
    with pytest.raises(ValueError, match="10,000 steps"):
        longest | count.s()


NESTINGS = {
    "header": (lambda count: lambda inner, _: chord([inner], count.s()), 1),
    "body": (lambda count: lambda inner, _: chord([count.s()], inner), 1),
    "link": (lambda count: lambda inner, _: count.s().set(link=inner), 1),
    "group and chain": (lambda count: lambda inner, _: count.s() | group(count.si(), inner), 2),
}


@pytest.mark.parametrize(
    "kind",
    ["body", "link", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("header", "group and chain"))],
)
def test_the_deepest_workflow_runs_and_a_deeper_one_is_refused(memory_app, count, kind):
    wrapper, levels = NESTINGS[kind]

    def nested(depth):
        return reduce(wrapper(count), range(depth // levels), count.s())

    with pytest.raises(ValueError, match="100 deep"):
        group(nested(limits.MAX_NESTING + 2), count.s()).delay()
    assert take_requests(memory_app) == []
    with start_worker(memory_app):
        assert nested(limits.MAX_NESTING - 2).delay().get(timeout=120)


@pytest.mark.parametrize(
    "endless",
    [
        lambda count: group(count.s(i) for i in itertools.count()),
        lambda count: chord((count.s(i) for i in itertools.count()), count.s()),
        lambda count: count.map(itertools.count()),
        lambda count: count.chunks(zip(itertools.count()), 2),
    ],
)
def test_a_generator_that_never_ends_is_refused(memory_app, count, endless, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 1000)
    with pytest.raises(ValueError, match="1,000 members"):
        endless(count).delay()
    assert take_requests(memory_app) == []


@pytest.mark.parametrize("first_steps", [0, 1])
def test_a_wide_group_after_a_wide_group_is_refused_before_any_send(memory_app, count, first_steps):
    wide = [group(count.s() for _ in range(4000)) for _ in range(2)]
    with pytest.raises(ValueError, match="would carry"):
        reduce(lambda left, right: left | right, [count.s()] * first_steps + wide).delay()
    assert take_requests(memory_app) == []


def test_a_group_made_from_a_generator_can_be_an_argument(memory_app, count):
    count.delay(group(count.s(i) for i in range(2)))
    [request] = take_requests(memory_app)
    assert request.args[0]["kwargs"]["tasks"] == json.loads(json.dumps([count.s(0), count.s(1)]))
