"""The places where projects' tests put their mocks, and what those mocks then see."""

from datetime import UTC, datetime
from unittest.mock import ANY, Mock, create_autospec, patch

from celery import Celery, Task, chain, chord, current_app, group, shared_task, signature
from celery.canvas import Signature
from celery.exceptions import Retry
from celery.result import AsyncResult, GroupResult
from observing import error_of, plain, see, see_each

app = Celery("proj", broker="memory://", backend="cache+memory://")
SHOWN = ("queue", "countdown", "eta", "priority", "retries", "link", "link_error", "chain", "chord")


@app.task(name="add")
def add(x, y=0):
    return x + y


@app.task(name="flaky", bind=True, max_retries=2)
def flaky(self):
    raise self.retry(exc=OSError("busy"), countdown=3)


@app.task(name="automatic", autoretry_for=(OSError,), retry_backoff=2, retry_jitter=False)
def automatic():
    raise OSError("busy")


@shared_task(name="shared")
def shared(x):
    return x


def calls_of(mock):
    """Positional arguments, and the options that a test would look for."""
    return [
        (
            [each.name if isinstance(each, Task) else each for each in plain_args(call.args)],
            {name: call.kwargs[name] for name in (*SHOWN, "args", "kwargs") if call.kwargs.get(name)},
        )
        for call in mock.call_args_list
    ]


def plain_args(args):
    return [list(each) if isinstance(each, tuple) else each for each in args]


SENDS = (
    lambda: add.delay(1, y=2),
    lambda: add.apply_async((1,), countdown=3, queue="q"),
    lambda: add.s(1).delay(2),
    lambda: add.s(1).set(queue="q").apply_async(countdown=3),
    lambda: signature("add", (1,)).delay(),
    lambda: chain(add.s(1), add.s(2)).delay(),
    lambda: group(add.s(1), add.s(2)).delay(),
    lambda: chord([add.s(1), add.s(2)], add.s()).delay(),
    lambda: add.apply_async((1,), link=add.s(2), link_error=add.si(3)),
)


def through(target, name, **options):
    def probe(send):
        with patch.object(target, name, **options) as mock:
            send()
        return calls_of(mock)

    probe.__name__ = name
    return probe


see_each(through(add, "apply_async"), *SENDS[:6], *SENDS[7:])
see_each(through(Task, "apply_async", autospec=True), *SENDS)
see_each(through(app, "send_task"), *SENDS, lambda: signature("elsewhere", (1,)).delay())
see_each(
    through(Celery, "send_task"), *SENDS[:3], lambda: current_app.send_task("a"), lambda: shared.delay(1)
)
see_each(through(shared, "delay"), lambda: shared.delay(1))
see_each(through(Signature, "apply_async"), *SENDS[2:5], *SENDS[6:7])


def messages(send):
    with patch.object(app.amqp, "send_task_message") as mock:
        send()
    return [(call.args[1], call.args[2].body[:2], call.kwargs["queue"].name) for call in mock.call_args_list]


see_each(messages, *SENDS)


@see
def the_exact_call_of_delay():
    with patch.object(add, "apply_async") as mock:
        add.delay(1, y=2)
        add.s(1).apply_async(countdown=1)
        add.si(1).delay(5)
    return [(call.args, call.kwargs) for call in mock.call_args_list]


def retried(task):
    with patch.object(task, "retry", side_effect=Retry) as mock:
        return error_of(task), mock.call_args.kwargs


see_each(retried, flaky, automatic)


def resent(task):
    task.push_request(id="id", args=[], kwargs={}, retries=1, called_directly=False, delivery_info={})
    try:
        with patch.object(task, "apply_async") as mock:
            return error_of(task.run), calls_of(mock), mock.call_args.kwargs["task_id"]
    finally:
        task.pop_request()


see_each(resent, flaky, automatic)


@see
def a_replaced_request():
    with patch.object(Task, "request", Mock(retries=2, called_directly=False, id="id")):
        return error_of(flaky.run)


@see
def a_request_set_from_outside():
    flaky.request.retries, flaky.request.called_directly = 2, False
    try:
        return error_of(flaky)
    finally:
        flaky.request.retries, flaky.request.called_directly = 0, True


@see
def a_replaced_body():
    with patch.object(add, "run", return_value=7) as mock:
        return add(1), add.apply((2,)).get(), add.s(3)(), mock.call_count


@see
def a_patched_store():
    meta = {"status": "SUCCESS", "result": 3, "traceback": None, "children": [], "task_id": "id"}
    with patch.object(app.backend, "get_task_meta", return_value=meta):
        return (
            AsyncResult("id").get(timeout=1),
            AsyncResult("id").ready(),
            GroupResult("g", [AsyncResult("id")]).ready(),
        )


@see
def a_patched_result():
    with patch.object(AsyncResult, "get", return_value=5):
        return add.delay(1).get(), GroupResult("g", [AsyncResult("a"), AsyncResult("b")]).join()


@see
def a_set_of_mocks():
    members = [Mock(id=each, supports_native_join=False, **{"get.return_value": each}) for each in "ab"]
    results = GroupResult("g", members, app=app)
    with patch.object(app.control, "revoke") as revoke:
        results.revoke()
    results.forget()
    return results.get(), revoke.call_args.args, members[0].forget.called


@see
def a_patched_control():
    with patch.object(app.control, "revoke") as revoke:
        AsyncResult("id").revoke(terminate=True)
    with patch.object(app.control, "broadcast", return_value=[{"w": 1}]):
        return revoke.call_args.args, revoke.call_args.kwargs, app.control.inspect().active()


@see
def a_patched_clock():
    with patch.object(app, "now", return_value=datetime(2030, 1, 1, tzinfo=UTC)):
        return app.amqp.as_task_v2("id", "add", countdown=5).headers["eta"]


@see
def patched_options():
    with patch.object(flaky, "max_retries", 0), patch.dict(app.conf, task_always_eager=True):
        return flaky.delay().state, app.conf.task_always_eager


see(
    lambda: app.conf.task_always_eager,
    lambda: [hasattr(create_autospec(add), each) for each in ("delay", "s", "nothing")],
    lambda: [add.s(1) == add.s(ANY), Mock(spec=AsyncResult).id is not None, plain(Mock(spec=add).name) != 1],
)
