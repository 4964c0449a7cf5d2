import msgspec

from tests.support.brokers import leftovers, letter_for, outgoing, settle, take, values


def test_a_letter_replaces_its_message_and_keeps_any_bytes_and_text(bench, broker):
    bench.send(1)
    consumer = bench.consumer()
    [delivery] = take(consumer, 1)
    letter = letter_for(delivery, died_at=round(broker.now()) + 0.25, reason="it's \0 é\n")
    letter = msgspec.structs.replace(letter, payload=b"\xff\x00not json", task_id=None, task_name=None)
    for _ in range(2):
        settle(consumer, dead=[(delivery, letter)])
    consumer.close()
    assert broker.dead_letters.count() == 1
    assert bench.open().dead_letters.get(letter.id) == letter
    assert leftovers(bench.consumer("two")) == []


def test_pages_run_from_the_newest(bench, broker):
    assert (broker.dead_letters.count(), broker.dead_letters.page(0, 10)) == (0, [])
    bench.bury(*range(5))
    assert values(broker.dead_letters.page(0, 2)) == [4, 3]
    assert values(broker.dead_letters.page(2, 10)) == [2, 1, 0]
    assert broker.dead_letters.page(5, 10) == []
    assert broker.dead_letters.count() == 5


def test_a_letter_is_sent_again_only_once(bench, broker):
    letter, kept = bench.bury("again", "kept")
    assert broker.dead_letters.resend(letter.id, outgoing("again")) is True
    assert broker.dead_letters.resend(letter.id, outgoing("again")) is False
    assert broker.dead_letters.get(letter.id) is None
    assert [each.id for each in broker.dead_letters.page(0, 10)] == [kept.id]
    consumer = bench.consumer()
    assert values(take(consumer, 1)) == ["again"]
    assert leftovers(consumer) == []


def test_deleting_counts_the_letters_that_existed(bench, broker):
    one, _, three = bench.bury(1, 2, 3)
    assert broker.dead_letters.delete([one.id, "unknown", three.id]) == 2
    assert broker.dead_letters.delete([]) == 0
    assert values(broker.dead_letters.page(0, 10)) == [2]


def test_old_letters_expire(bench, broker):
    letters = bench.bury(1, 2, 3)
    assert broker.dead_letters.expire(letters[2].died_at - 0.5) == 2
    assert values(broker.dead_letters.page(0, 10)) == [3]
