import pytest

from potatoq.local import PromiseProxy, Proxy
from potatoq.utils.dispatch import Signal


def receiver(**named):
    return named


def test_a_receiver_is_connected_once_and_gets_everything_by_keyword():
    signal = Signal()
    receivers = signal.receivers
    signal.connect(receiver)
    signal.connect(receiver=receiver)
    assert signal.send("me", x=1) == [(receiver, {"signal": signal, "sender": "me", "x": 1})]
    assert signal.disconnect(receiver)
    assert not signal.disconnect(receiver)
    assert signal.receivers is receivers
    assert not receivers


def test_a_weak_receiver_leaves_the_list_when_it_dies_and_a_strong_one_stays():
    class Listener:
        def hear(self, **named):
            return "weak"

    signal, listener = Signal(), Listener()
    signal.connect(listener.hear)
    signal.connect(weak=False)(lambda **named: "strong")
    assert [answer for _, answer in signal.send(None)] == ["weak", "strong"]
    del listener
    assert len(signal.receivers) == 1


def test_senders_match_by_identity_by_name_and_through_proxies():
    task = object()
    for wanted, sender in [(task, task), ("a.b", ".".join("ab")), (Proxy(lambda: task), task)]:
        signal = Signal()
        signal.connect(receiver, sender=wanted)
        assert signal.send(sender)
        assert not signal.send(object())


def test_connecting_to_a_promise_does_not_evaluate_it():
    signal, promise = Signal(), PromiseProxy(object)
    signal.connect(receiver, sender=promise)
    assert not signal.send("other")
    assert not promise.__evaluated__()
    assert signal.send(promise._get_current_object())


def test_a_receivers_error_is_returned_and_the_rest_still_run():
    signal = Signal()
    signal.connect(lambda **named: 1 / 0, weak=False)
    signal.connect(receiver)
    (_, error), (second, _) = signal.send(None)
    assert isinstance(error, ZeroDivisionError)
    assert second is receiver


def test_a_retried_receiver_is_called_until_it_succeeds(monkeypatch):
    monkeypatch.setattr("kombu.utils.functional.sleep", lambda seconds: None)
    signal, divisors = Signal(), [1, 0, 0]
    signal.connect(lambda **named: 6 // divisors.pop(), retry=True)
    assert signal.send(None)[0][1] == 6


def test_a_receiver_must_take_keywords():
    with pytest.raises(ValueError, match="keyword"):
        Signal().connect(lambda sender: None)


def test_djangos_decorator_connects():
    dispatch = pytest.importorskip("django.dispatch")
    signal = Signal()
    dispatch.receiver(signal, dispatch_uid="once")(receiver)
    assert signal.has_listeners()
    assert signal.disconnect(dispatch_uid="once")
