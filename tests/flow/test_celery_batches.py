"""What is expected here is what celery-batches 0.11 did on Celery 5.6."""

from potatoq import Potatoq
from potatoq.contrib.batches import Batches
from potatoq.testing import Kit


def test_nothing_follows_a_call_and_it_is_pending_while_it_runs():
    app, seen = Potatoq("batches", set_as_current=False), []

    @app.task(base=Batches, flush_every=2, track_started=True, shared=False)
    def double(requests):
        for each in requests:
            seen.append(app.AsyncResult(each.id).state)
            app.backend.mark_as_done(each.id, each.args[0] * 2, request=each)

    after = app.task(name="after", shared=False)(lambda value: value)
    with Kit(app) as kit:
        chained, linked = (double.s(1) | after.s()).delay(), double.apply_async((2,), link=after.s())
        kit.drain()
        assert (chained.parent.result, linked.result, chained.state) == (2, 4, "PENDING")
        kit.assert_not_sent(after)
    assert seen == ["PENDING"] * 2
