"""Counts that read short, as a quorum queue's does until it has applied its log.

`test_own_node.py` meets that moment after a real crash, if it is quick enough. Here the moment lasts.
"""

import time

import pytest

from potatoq.core.storage import lines
from potatoq.core.storage.amqp.broker import registry
from potatoq.core.storage.amqp.connection.channel import Census, Channel
from potatoq.core.storage.ports.queues import Requeue
from tests.support.brokers import letter_for, settle, take

LINE = lines.name_of("task", "q")
SHOWN = {
    "counted": lambda broker: broker.dead_letters.count(),
    "parked": lambda broker: broker.queues.depth("q").parked,
    "scheduled": lambda broker: len(broker.queues.parked("q", 10)),
}
ACTED_ON = {
    "listed": lambda broker: len(broker.dead_letters.page(0, 10)),
    "held": lambda broker: len(broker.holdings.of("one").deliveries),
    "purged": lambda broker: broker.queues.purge("q"),
    "unparked": lambda broker: broker.queues.unpark(),
    "lines": lambda broker: broker.queues.names().count(LINE),
}


@pytest.fixture
def fall_behind(bench, broker, monkeypatch):
    """Put one task in each place. Once this is called, a queue counts as empty until it is subscribed to."""
    monkeypatch.setattr(registry, "KEEP_LINES", 0.001)
    bench.send(*range(4))
    waiting, parked, dead, _ = take(consumer := bench.consumer(), 4)
    requeued = [Requeue(waiting, to=LINE), Requeue(parked, due=broker.now() + 60)]
    settle(consumer, requeued=requeued, dead=[(dead, letter_for(dead))])
    time.sleep(0.01)
    census, consume, subscribed = Channel.census, Channel.consume, set()

    def short_census(channel, *queues):
        found = census(channel, *queues)
        return {name: each if name in subscribed else Census(0, 0) for name, each in found.items()}

    def noted_consume(channel, queue, *given, **options):
        subscribed.add(queue)
        return consume(channel, queue, *given, **options)

    def begin():
        monkeypatch.setattr(Channel, "census", short_census)
        monkeypatch.setattr(Channel, "consume", noted_consume)
        return subscribed

    return begin


@pytest.mark.parametrize("question", SHOWN)
def test_a_new_connection_overlooks_nothing(bench, fall_behind, question):
    fall_behind()
    assert SHOWN[question](bench.open()) == 1


@pytest.mark.parametrize("question", ACTED_ON)
def test_a_connection_that_outlives_an_election_acts_on_no_short_count(broker, fall_behind, question):
    assert [ask(broker) for ask in SHOWN.values()] == [1] * len(SHOWN)
    fall_behind()
    assert ACTED_ON[question](broker) == 1


def test_counting_again_subscribes_to_nothing(broker, fall_behind):
    subscribed = fall_behind()
    assert broker.dead_letters.count() == 1
    subscribed.clear()
    broker.dead_letters.count()
    assert not subscribed
