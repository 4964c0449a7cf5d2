"""What takes a server of the test's own: TLS, permissions, a short consumer timeout, alarms and crashes."""

import contextlib
import itertools
import math
import threading
import time

import pytest

from potatoq.core.storage import lines
from potatoq.core.storage.amqp.broker import moving, registry
from potatoq.core.storage.amqp.broker.held import HeldLog
from potatoq.core.storage.amqp.connection.channel import Channel
from potatoq.core.storage.ports.queues import QueueSpec, Requeue, Settlement
from potatoq.core.storage.ports.schedules import Change
from potatoq.exceptions import StorageError, StorageRefused
from tests.support.brokers import Bench, leftovers, letter_for, outgoing, settle, take, values
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.timeout(300), pytest.mark.xdist_group("rabbit_node")]


@pytest.fixture
def amqp_url(rabbit_node, last_of_all):
    return last_of_all.enter_context(rabbit_node.vhosts.lend())


def succeeds(call, *arguments):
    with contextlib.suppress(StorageError):
        call(*arguments)
        return True
    return False


def test_tls_checks_the_certificate_and_the_host(rabbit_node, amqp_url, bench):
    url = amqp_url.replace("amqp:", "amqps:").replace(str(rabbit_node.port), str(rabbit_node.tls_port))
    trusting = {"ca_certs": str(rabbit_node.certificate)}
    for refused in bench.open(url), bench.open(url.replace("127.0.0.1", "localhost"), ssl=trusting):
        with pytest.raises(StorageRefused, match="certificate is not trusted"):
            refused.queues.send([outgoing(0)])
    bench.open(url, ssl={"cert_reqs": "none"}, connect_timeout=20).queues.send([outgoing("unchecked")])
    secure = bench.open(url.replace("amqps:", "amqp:"), ssl=trusting, connect_timeout=20)
    secure.queues.send([outgoing("x" * 500_000)])
    assert values(take(bench.consumer(broker=secure), 2)) == ["unchecked", "x" * 500_000]


def test_a_sender_needs_permissions_for_its_own_queues_only(rabbit_node, amqp_url, bench):
    vhost, allowed = amqp_url.rpartition("/")[2], '<<"^(q|amq.default)$">>'
    rabbit_node.control(
        "eval",
        'rabbit_auth_backend_internal:add_user(<<"narrow">>, <<"s3cret">>, <<"tests">>), '
        f'rabbit_auth_backend_internal:set_permissions(<<"narrow">>, <<"{vhost}">>, '
        f'{allowed}, {allowed}, {allowed}, <<"tests">>).',
    )
    narrow = bench.open(amqp_url.replace("guest:guest", "narrow:s3cret"), connect_timeout=20)
    narrow.queues.send([outgoing(1)])
    narrow.queues.send([outgoing(2, due=time.time() + 600)] * 600)  # a flood, which it may not park
    assert values(take(bench.consumer(), 601)) == [1] + [2] * 600
    with pytest.raises(StorageRefused, match=r"'potatoq\..*needs configure, write and read") as caught:
        narrow.registry.heartbeat("worker", b"", 60)
    assert "s3cret" not in str(caught.value)


def test_long_tasks_and_long_waits_outlast_the_consumer_timeout(bench, broker):
    bench.send("long", "later")
    consumer = bench.consumer(lease=3)
    long, later = take(consumer, 2)
    settle(consumer, requeued=[Requeue(later, due=broker.now() + 5)])
    other = bench.consumer("two")
    while not (taken := other.exchange(Settlement(), 10)):
        consumer.release()
        other.wait(0.3)
    assert values(taken) == ["later"]
    assert broker.holdings.of("one").lease_left == math.inf
    settle(consumer, done=[long])
    assert leftovers(other) == []


def test_a_task_parked_while_its_rung_does_not_answer_is_not_lost(rabbit_node, amqp_url, bench, monkeypatch):
    def tell_rung(order):
        name = f"{amqp_url.rpartition('/')[2]}_potatoq.wait.00"
        rabbit_node.control("eval", f"sys:{order}(whereis('{name}')).")

    def park(consumer, delivery):
        settle(consumer, requeued=[Requeue(delivery, due=broker.now() + 1)])

    monkeypatch.setattr(moving, "steps_in", lambda seconds: 1)
    bench.send("warm", "kept", "buried")
    broker, killed, patient = bench.broker, bench.consumer("killed"), bench.consumer("patient")
    warm, kept = take(killed, 2)
    [buried] = take(patient, 1)
    park(killed, warm)
    assert values(take(patient, 1)) == ["warm"]
    monkeypatch.setattr(moving.Mover, "declare_levels", lambda *_: False)
    tell_rung("suspend")
    bench.callback(tell_rung, "resume")
    for consumer, delivery in (killed, kept), (patient, buried):
        consumer._link.timeout = 0.5
        with pytest.raises(StorageError, match="no answer"):
            park(consumer, delivery)
    assert values(broker.holdings.of("killed").deliveries) == ["kept"]
    monkeypatch.setattr(moving, "ELECTION_SECONDS", 0.1)
    park(patient, buried)
    assert values(broker.dead_letters.page(0, 10)) == ["buried"]


def test_after_a_restart_a_journal_is_no_evidence(rabbit_node, bench, broker):
    settle(consumer := bench.consumer())
    consumer.journal.open(b"first")
    rabbit_node.control("eval", "rabbit:stop(), rabbit:start().")
    assert not consumer.journal.is_open()
    assert [lease.connection for lease in broker.holdings.expiring(math.inf)] == ["unknown"]
    consumer.journal.open(b"second")
    assert broker.holdings.of("one").journal == [b"second"]


def test_an_alarm_is_named_and_doubles_nothing(rabbit_node, bench, broker):
    hasty, messages = bench.open(connect_timeout=3), [outgoing("during")]
    wait_until(lambda: succeeds(hasty.queues.send, [outgoing(0)]))
    rabbit_node.control("eval", "rabbit_alarm:set_alarm({{resource_limit, memory, node()}, []}).")
    try:
        for _ in range(2):
            with pytest.raises(StorageError, match="blocks publishers because it is low on memory"):
                hasty.queues.send(messages)
    finally:
        rabbit_node.control("eval", "rabbit_alarm:clear_alarm({resource_limit, memory, node()}).")
    wait_until(lambda: succeeds(hasty.queues.send, messages))
    assert leftovers(bench.consumer()).count("during") == 1


def test_a_clean_restart_in_the_middle_of_an_exchange_doubles_nothing(rabbit_node, bench, monkeypatch):
    def restart(channel, tags):
        if not tags:
            return
        monkeypatch.undo()
        rabbit_node.control("eval", "rabbit:stop(), rabbit:start().")
        channel.link.drain()

    bench.send("back")
    consumer = bench.consumer()
    settlement = Settlement(requeued=[Requeue(*take(consumer, 1))])
    bench.send("coming")
    monkeypatch.setattr(Channel, "ack", restart)
    with pytest.raises(StorageError, match="CONNECTION_FORCED"):
        consumer.exchange(settlement, 1)
    wait_until(lambda: succeeds(consumer.exchange, settlement, 0))
    assert sorted(values(take(consumer, 2)) + leftovers(consumer)) == ["back", "coming"]


@pytest.mark.parametrize("times", [1, pytest.param(5, marks=pytest.mark.long)])
def test_a_held_log_is_read_whole_from_the_first_moment_after_a_crash(rabbit_node, bench, times):
    queue = QueueSpec("quorum", arguments=(("x-queue-type", "quorum"),))
    consumer = bench.consumer("one", queues=[queue])
    settle(consumer)
    time.sleep(6)  # RabbitMQ 3 cannot recover a quorum queue that it made just before a crash

    def load(log):
        with bench.broker.server.borrow(fenced=True) as link:
            log.load(link)

    for crashes in range(1, times + 1):
        bench.broker.queues.send([outgoing(number, queue) for number in range(5)])
        take(consumer, 5)
        rabbit_node.kill()
        (restart := threading.Thread(target=rabbit_node.start)).start()
        while not succeeds(load, log := HeldLog("one")):
            time.sleep(0.005)
        restart.join()
        assert len(log.held) == 5 * crashes
        wait_until(lambda: succeeds(settle, consumer))


@pytest.mark.long
@pytest.mark.parametrize("question", ["counted", "listed", "parked", "unparked", "lines"])
def test_nothing_is_overlooked_just_after_a_crash(rabbit_node, bench, broker, monkeypatch, question):
    """Queues come back in no fixed order, so there are several lines, and tasks at several levels."""
    queue = QueueSpec("quorum", arguments=(("x-queue-type", "quorum"),))
    waits = [100 * 2**level for level in range(6)]
    names = [lines.name_of(f"task{wait}", queue.name) for wait in waits]
    ask = {
        "counted": broker.dead_letters.count,
        "listed": lambda: len(broker.dead_letters.page(0, 10)),
        "parked": lambda: broker.queues.depth(queue.name).parked,
        "unparked": broker.queues.unpark,
        "lines": lambda: sum(map(lines.is_line, broker.queues.names())),
    }[question]

    def first_answer():
        while True:
            with contextlib.suppress(StorageError):
                return ask()
            time.sleep(0.005)

    def use_lines():
        with broker.server.borrow(fenced=True) as link:
            broker.mover.declare_levels(link, {"potatoq.wait.17"})
            for name in names:
                broker.mover.use_line(link, name, [queue])
                broker.registry.use_line(link, name)

    settle(consumer := bench.consumer(queues=[queue]))
    use_lines()
    time.sleep(6)  # RabbitMQ 3 cannot recover a quorum queue that it made just before a crash
    broker.queues.send([outgoing(number, queue) for number in range(3 * len(waits))])
    taken = take(consumer, 3 * len(waits))
    settle(
        consumer,
        requeued=[Requeue(taken.pop(), to=name) for name in names]
        + [Requeue(taken.pop(), due=broker.now() + wait) for wait in waits],
        dead=[(each, letter_for(each)) for each in taken],
    )
    monkeypatch.setattr(registry, "KEEP_LINES", 0.001)
    use_lines()
    rabbit_node.kill()
    (restart := threading.Thread(target=rabbit_node.start)).start()
    answer = first_answer()
    restart.join()
    time.sleep(2)  # deleting a level while it starts can end dead-lettering on the whole node
    assert answer == len(waits)


def test_a_crash_under_load_loses_nothing_that_was_confirmed(rabbit_node, amqp_url):
    queues = [QueueSpec("classic"), QueueSpec("quorum", arguments=(("x-queue-type", "quorum"),))]
    confirmed, seen, stop = set(), set(), threading.Event()

    def keep(step):
        while not stop.is_set():
            if not succeeds(step):
                time.sleep(0.1)

    def send(numbers=itertools.count()):  # noqa: B008
        batch = list(itertools.islice(numbers, 20))
        bench.broker.queues.send([outgoing(number, queues[number % 2]) for number in batch])
        confirmed.update(batch)
        time.sleep(0.01)

    def consume(batch=[]):  # noqa: B006
        batch[:] = consumer.exchange(Settlement(done=list(batch)), 20)
        seen.update(values(batch))
        if not batch:
            consumer.wait(0.1)

    with Bench(amqp_url) as bench:
        consumer, store = bench.consumer(queues=queues), bench.store()
        [revision] = store.commit([Change("a", 0, b"cursor")])
        threads = [threading.Thread(target=keep, args=(step,)) for step in (send, consume)]
        for thread in threads:
            thread.start()
            bench.callback(thread.join)
        bench.callback(stop.set)
        wait_until(lambda: len(seen) > 500, 60)
        time.sleep(6)  # RabbitMQ 3 cannot recover a quorum queue that it made just before a crash
        rabbit_node.kill()
        rabbit_node.start()
        before = len(confirmed)
        wait_until(lambda: len(confirmed) > before + 200, 60)
        expected = set(confirmed)
        wait_until(lambda: expected <= seen, 60, lambda: sorted(expected - seen))
        assert store.read(["a"])[0].revision == revision
