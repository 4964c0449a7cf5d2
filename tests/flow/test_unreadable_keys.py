"""A key that cannot be read is the fault of its own call, and never of the step before it."""

import pytest

from potatoq import Potatoq, group
from potatoq.flow import Limit
from potatoq.testing import Kit


@pytest.fixture
def app():
    app = Potatoq("keys", set_as_current=False)
    app.errors = []

    @app.task(name="first", shared=False)
    def first():
        return None

    @app.task(name="ruled", bind=True, flow=Limit(1, key=lambda order: order["customer"]), shared=False)
    def ruled(self, order):
        if not self.request.retries:
            raise self.retry(countdown=1)
        raise LookupError("its own error")

    @app.task(name="note", shared=False)
    def note(request, error, traceback):
        app.errors.append((request.task, str(error)))

    @app.task(name="sends", shared=False)
    def sends(_):
        with pytest.raises(TypeError):
            ruled.delay(None)
        app.errors.append("raised at once")

    return app


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: a | b,
        lambda a, b: a.set(link=b),
        lambda a, b: a | group(b, a.clone().set(immutable=True)),
    ],
)
def test_the_step_before_stays_a_success(app, join):
    with Kit(app) as kit:
        join(app.signature("first"), app.signature("ruled").on_error(app.signature("note"))).delay()
        kit.drain(propagate=False)
        assert {run.state for run in kit.runs("first")} == {"SUCCESS"}
        assert app.errors == [("ruled", "its own error")]


def test_a_direct_send_raises_at_once(app):
    with Kit(app) as kit:
        with pytest.raises(TypeError):
            app.tasks["ruled"].delay(None)
        (app.signature("first") | app.signature("sends")).delay()
        kit.drain()
    assert app.errors == ["raised at once"]


def test_eager_mode_is_alike(app):
    app.conf.task_always_eager = True
    for name in ("ruled", "sends"):
        assert app.tasks["first"].apply_async(link=app.signature(name)).state == "SUCCESS"
    assert app.errors == ["raised at once"]
