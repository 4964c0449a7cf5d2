import os
import signal
import time

from hypothesis import given, settings
from hypothesis import strategies as st

from potatoq.worker import journal
from tests.support.waiting import wait_until


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=300) | st.sampled_from(["send", "confirm"]), max_size=60))
def test_the_journal_holds_exactly_what_is_finished_and_not_yet_settled(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("journal")
    own, unsettled, in_flight = journal.Journal(folder, "own"), {}, None
    for seq, step in enumerate(steps, 1):
        own.start(seq)
        if step == "send":
            in_flight = in_flight or (own.end, list(unsettled))
        elif step == "confirm" and in_flight:
            own.forget_before(in_flight[0])
            unsettled, in_flight = {key: unsettled[key] for key in unsettled.keys() - in_flight[1]}, None
        elif isinstance(step, bytes):
            own.finish(seq, step)
            unsettled[seq] = step

    assert journal.read(folder, "own") == journal.Record(len(steps), unsettled)
    own.close(keep=False)


def test_a_journal_is_an_orphan_only_once_its_process_has_ended(tmp_path):
    (ready, say_ready), (leave, say_leave) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        journal.Journal(tmp_path, "child").start(7)
        os.write(say_ready, b"!")
        os.read(leave, 1)
        os._exit(0)
    os.read(ready, 1)
    while_alive = list(journal.orphans(tmp_path))

    os.write(say_leave, b"!")
    os.waitpid(pid, 0)

    assert while_alive == []
    assert list(journal.orphans(tmp_path)) == ["child"]
    assert journal.read(tmp_path, "child").started == 7


def test_a_journal_from_before_a_reboot_proves_nothing(tmp_path):
    journal.Journal(tmp_path, "old").close(keep=True)
    with journal.path_of(tmp_path, "old").open("r+b") as file:
        file.write(b"lastboot")

    assert journal.read(tmp_path, "old") is None


def test_a_process_cut_off_at_any_instant_leaves_a_true_record(tmp_path):
    if not (pid := os.fork()):
        try:
            own = journal.Journal(tmp_path, "own")
            own.finish(1, b"kept")
            while True:
                own.start(2)
                own.forget_before(own._begin)
        finally:
            os._exit(1)
    try:
        expected = journal.Record(2, {1: b"kept"})
        wait_until(lambda: journal.read(tmp_path, "own") == expected)
        for _ in range(300):
            time.sleep(0.001)
            os.kill(pid, signal.SIGSTOP)
            os.waitpid(pid, os.WUNTRACED)
            assert journal.read(tmp_path, "own") == expected
            os.kill(pid, signal.SIGCONT)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
