"""Sends whose answer is late, lost or a refusal."""

import threading
from concurrent.futures import ThreadPoolExecutor

import amqp
import pytest

from potatoq.brokers.amqp import sender
from potatoq.brokers.ports.queues import QueueSpec
from potatoq.exceptions import StorageError, StorageRefused
from tests.support.brokers import leftovers, outgoing, take, values
from tests.support.waiting import wait_until

FULL = QueueSpec("full", arguments=(("x-max-length", 2), ("x-overflow", "reject-publish")))


@pytest.fixture
def proxy(amqp_url, proxy_to):
    return proxy_to(amqp_url)


@pytest.fixture
def distant(bench, proxy):
    """A broker behind the proxy, which has sent a first message."""
    distant = bench.open(proxy.url, connect_timeout=20)
    distant.queues.send([outgoing("first")])
    return distant


def link_of(broker):
    with broker.server.borrow() as link:
        return link


def send_with_no_answer(broker, messages):
    link = link_of(broker)
    link.timeout = 0.2
    with pytest.raises(StorageError, match="no answer"):
        broker.queues.send(messages)
    return link


def send_and_lose_the_answer(distant, proxy, messages, has_arrived):
    proxy.hold_replies()
    cutter = threading.Thread(target=lambda: (wait_until(has_arrived), proxy.drop()))
    cutter.start()
    with pytest.raises(StorageError):
        distant.queues.send(messages)
    cutter.join()
    proxy.resume()


def test_confirms_can_be_turned_off(bench, broker, proxy):
    hasty = bench.open(proxy.url, options={"confirm_publish": False}, connect_timeout=20)
    hasty.queues.send([outgoing(1)])
    proxy.hold_replies()
    hasty.queues.send([outgoing(2)])
    wait_until(lambda: broker.queues.depth("q").ready == 2)


def test_a_send_that_timed_out_is_not_repeated_by_trying_again(broker, distant, proxy):
    messages = [outgoing(1), outgoing(2)]
    proxy.hold_replies()
    send_with_no_answer(distant, messages).timeout = 20
    proxy.resume()
    distant.queues.send(messages)
    assert broker.queues.depth("q").ready == 3


def test_a_send_that_broke_off_is_not_taken_for_the_one_before(bench, distant, proxy):
    messages = [outgoing("x" * 1_000_000) for _ in range(15)]  # more than the sockets hold
    link_of(distant).timeout = 0.2
    proxy.stall()
    with pytest.raises(StorageError, match="timed out"):
        distant.queues.send(messages)
    proxy.drop()
    proxy.resume()
    distant.queues.send(messages)
    assert bench.broker.queues.depth("q").ready == 16


def test_senders_take_turns_with_a_limited_pool(bench, broker, monkeypatch):
    limited, links = bench.open(pool_limit=2, connect_timeout=20), []
    connect = limited.server.connect
    monkeypatch.setattr(
        limited.server, "connect", lambda heartbeat: links.append(heartbeat) or connect(heartbeat)
    )
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda number: limited.queues.send([outgoing(number)]), range(60)))
    assert len(links) <= 2
    assert broker.queues.depth("q").ready == 60


@pytest.mark.parametrize("count", [1, 300])
def test_a_send_whose_answer_was_lost_is_queued_once(broker, distant, proxy, count):
    messages = [outgoing(number) for number in range(count)]
    send_and_lose_the_answer(distant, proxy, messages, lambda: broker.queues.depth("q").ready > 1)
    distant.queues.send(messages)
    assert broker.queues.depth("q").ready == 1 + count


def test_a_send_that_turns_up_after_its_repeat_is_shut_out(bench, distant, proxy, monkeypatch):
    messages, server = [outgoing("stalled")], distant.server
    with server.borrow(), server.borrow():
        pass  # a second idle link, which is as dead as the first
    distant.queues.send([outgoing("second")])
    proxy.stall()
    send_with_no_answer(distant, messages)
    monkeypatch.setattr(server, "connect", bench.broker.server.connect)
    distant.queues.send(messages)
    proxy.resume()
    consumer = bench.consumer()
    assert values(take(consumer, 3)) == ["first", "second", "stalled"]
    consumer.wait(0.5)
    assert leftovers(consumer) == []


def test_a_receipt_is_not_believed_if_the_queue_was_gone(bench, broker, distant, proxy, outsider):
    bench.send("first", queue="other")
    distant.queues.send([outgoing("second", "other")])
    outsider.queue_delete("q")
    messages = [outgoing("stray"), outgoing("third", "other")]
    send_and_lose_the_answer(distant, proxy, messages, lambda: broker.queues.depth("other").ready == 3)
    distant.queues.send(messages)
    assert leftovers(bench.consumer()) == ["stray"]
    assert broker.queues.depth("other").ready == 3


def test_a_deleted_queue_of_receipts_costs_one_try(broker, distant, outsider):
    outsider.queue_delete(link_of(distant).attachment.name)
    with pytest.raises(StorageError, match="receipts was deleted"):
        distant.queues.send(messages := [outgoing("second")])
    distant.queues.send(messages)
    assert broker.queues.depth("q").ready == 2


def test_closing_leaves_no_receipts_behind(distant, outsider):
    name = link_of(distant).attachment.name
    distant.close()

    def is_gone():
        try:
            outsider.connection.channel().exchange_declare(name, "fanout", passive=True)
        except amqp.NotFound:
            return True
        return False

    wait_until(is_gone)


def test_trying_a_batch_again_sends_only_what_was_refused(bench, broker):
    messages, consumer = [outgoing(number, FULL) for number in range(4)], bench.consumer(queues=[FULL])
    with pytest.raises(StorageError, match="did not take 2"):
        broker.queues.send(messages)
    assert values(take(consumer, 2)) == [0, 1]
    broker.queues.send(messages)
    assert values(take(consumer, 2)) == [2, 3]


def test_a_queue_that_refuses_by_a_policy_doubles_nothing(bench, broker, monkeypatch):
    monkeypatch.setattr(sender, "refuses_when_full", lambda queue: False)
    messages, consumer = [outgoing(number, FULL) for number in range(3)], bench.consumer(queues=[FULL])
    with pytest.raises(StorageRefused, match="did not take some of 3"):
        broker.queues.send(messages)
    assert values(take(consumer, 2)) == [0, 1]
    broker.queues.send(messages)  # as a worker would, which never gives up
    assert sorted(values(broker.dead_letters.page(0, 10))) == [0, 1, 2]
    with pytest.raises(StorageError, match="did not take 1 "):
        broker.queues.send([outgoing(number, FULL) for number in range(3, 6)])
