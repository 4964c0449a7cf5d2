"""What flow control needs of a store. tests/flow has the rules themselves."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from potatoq.core.storage.ports.flow import MAIL_PER_SESSION, ROOT, Changes, Overtaken, Post
from potatoq.core.storage.ports.queues import DeadLetter
from tests.brokers.contract.traits import kinds_with

on_stores = pytest.mark.parametrize("kind", kinds_with("flow"))


def commit(store, **changes):
    with store.session() as session:
        session.commit(Changes(**changes))
    return [each.content for each in session.mail]


@on_stores
def test_rows_change_only_by_a_commit(broker):
    store, odd = broker.flow, "l:[*é\t'\\"
    assert store.peek()[1:] == (None, False)
    commit(store, rows={ROOT: b"1", odd: b"\0\xff", "l:b": b"b", "m:c": b"c"})
    with pytest.raises(ZeroDivisionError), store.session():
        1 / 0  # noqa: B018
    commit(store, deleted=["l:b", "never"])
    with store.session() as session:
        assert (session.root, session.read([odd, "l:b"])) == (b"1", [b"\0\xff", None])
        assert session.now == pytest.approx(broker.now(), abs=30)
    assert list(store.scan("l:")) == list(store.scan("l:[*")) == list(store.scan(odd)) == [(odd, b"\0\xff")]


@on_stores
def test_mail_is_read_in_order_and_urgent_mail_at_once(broker):
    store, mail = broker.flow, [b"%d " % each for each in range(MAIL_PER_SESSION + 2)]
    store.post(Post(mail, {f"m:{each}": b"x" for each in range(3000)}))
    store.post(Post([b"retry"], {}, is_urgent=True))
    with store.session():
        pass
    assert store.peek()[2]
    assert commit(store) == [b"retry", *mail[:-2]]
    assert commit(store) == mail[-2:]
    assert not store.peek()[2]
    assert len(dict(store.scan("m:"))) == 3000


@on_stores
def test_one_of_many_senders_gets_a_claim_until_it_is_released(bench):
    stores = [bench.open().flow for _ in range(4)]

    def claim(index):
        return stores[index % 4].post(Post([b"%d" % index], {f"m:{index}": b"x"}, claim=("key", str(index))))

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(claim, range(8)))
    winner = answers.index(None)
    assert answers.count(str(winner)) == 7
    assert claim(winner) == str(winner)
    assert commit(stores[0], released=["another"]) == [b"%d" % winner]
    assert list(dict(stores[0].scan("m:"))) == [f"m:{winner}"]
    assert claim(8) == str(winner)
    commit(stores[0], released=[str(winner)])
    assert claim(9) is None
    stores[0].release(["9"])
    assert claim(10) is None


@on_stores
def test_sessions_exclude_each_other(bench):
    def count(store):
        done = 0
        while done < 15:
            with suppress(Overtaken):
                with store.session() as session:
                    session.commit(Changes({ROOT: b"%d" % (int(session.root or 0) + 1)}))
                done += 1

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, [bench.open().flow for _ in range(3)]))
    assert bench.broker.flow.peek()[1] == b"45"


@pytest.mark.parametrize("kind", ["redis", pytest.param("postgres", marks=pytest.mark.long)])
def test_a_session_that_stands_still_loses_the_lock_and_changes_nothing(bench):
    other = bench.open(connect_timeout=30).flow
    with pytest.raises(Exception, match=r"lock|PostgreSQL"), bench.broker.flow.session() as frozen:
        commit(other, rows={ROOT: b"other"})
        frozen.commit(Changes({ROOT: b"frozen"}))
    assert other.peek()[1] == b"other"


@on_stores
def test_a_watcher_hears_of_mail(bench):
    heard = threading.Event()
    bench.callback(bench.open().flow.watch(heard.set))
    for _ in range(2):
        heard.clear()
        bench.broker.flow.post(Post([b"x"], {}))
        assert heard.wait(30)


def test_a_letter_can_be_kept_for_a_message_that_the_broker_never_held(broker):
    letter = DeadLetter("a" * 32, "q", b"{}", "broken", 1000.0, "id", "proj.task")
    broker.dead_letters.keep(letter)
    broker.dead_letters.keep(letter)
    assert broker.dead_letters.page(0, 10) == [letter]
