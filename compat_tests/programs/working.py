"""What signals, hooks, logs and events show while a worker runs tasks."""

import logging
import os
import threading
import time

from celery import Celery, Task, bootsteps, signals
from celery.contrib.testing.mocks import TaskMessage
from celery.contrib.testing.worker import start_worker
from celery.exceptions import Ignore, Reject
from celery.worker.request import Request
from observing import plain, see

app = Celery("proj", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.update(worker_send_task_events=True, task_send_sent_event=True, result_extended=True)
HEARD = []
LOGGED = {"id", "name", "exc", "traceback", "description", "internal", "return_value", "runtime"}
TASK_SIGNALS = [name for name in dir(signals) if "task" in name and "logger" not in name]


def shape(value):
    """Values that are the same from run to run, and the kinds of others."""
    if isinstance(value, Task):
        return value.name
    if isinstance(value, BaseException):
        return type(value).__name__, str(value)
    return value if isinstance(value, str | int | list | tuple | None) else type(value).__name__


def listen(name):
    def hear(signal, **given):
        shown = {key: shape(value) for key, value in given.items() if key != "traceback"}
        HEARD.append((name, sorted(given) if "publish" in name else shown))

    getattr(signals, name).connect(hear, weak=False)


for each in TASK_SIGNALS:
    listen(each)


class Lines(logging.Handler):
    def emit(self, record):
        if record.name in ("celery.app.trace", "celery.worker.strategy"):
            data = getattr(record, "data", {})
            HEARD.append(
                (
                    "log",
                    record.name,
                    record.levelname,
                    record.msg,
                    data["id"],
                    sorted(data.keys() & LOGGED),
                    bool(record.exc_info),
                )
            )


class Watching(Request):
    def on_accepted(self, *args, **kwargs):
        super().on_accepted(*args, **kwargs)
        names = (
            "id name type args kwargs argsrepr kwargsrepr eta expires root_id parent_id errbacks chord group"
        )
        names += (
            " groups group_index stamps stamped_headers replaced_task_nesting content_type content_encoding"
        )
        names += " delivery_info store_errors ignore_result time_limits task_id task_name utc tzlocal"
        found = {name: plain(getattr(self, name)) for name in names.split()}
        HEARD.append(("accepted", found, str(self), sorted(self.info()), bool(self.revoked())))
        self.send_event("task-noted", note=1)

    def on_failure(self, exc_info, *args, **kwargs):
        HEARD.append(("request failed", type(exc_info).__name__, args, kwargs))
        return super().on_failure(exc_info, *args, **kwargs)

    def on_retry(self, exc_info):
        HEARD.append(("request retried", type(exc_info).__name__))
        return super().on_retry(exc_info)


class Hooked(Task):
    Request = Watching

    def before_start(self, *given):
        HEARD.append(("before_start", list(map(shape, given))))

    def on_success(self, *given):
        HEARD.append(("on_success", list(map(shape, given))))

    def on_failure(self, *given):
        HEARD.append(("on_failure", list(map(shape, given))))

    def on_retry(self, *given):
        HEARD.append(("on_retry", list(map(shape, given))))

    def after_return(self, *given):
        HEARD.append(("after_return", list(map(shape, given[:-1]))))


@app.task(name="act", base=Hooked, bind=True, throws=(IndexError,), max_retries=1)
def act(self, how):
    if how == "retry":
        raise self.retry(countdown=0, exc=OSError("busy"))
    errors = {"fail": KeyError(1), "throw": IndexError(2), "ignore": Ignore(), "reject": Reject("no")}
    if how in errors:
        raise errors[how]
    return how


@app.task(name="mark")
def mark():
    pass


class Looking(bootsteps.StartStopStep):
    def start(self, consumer):
        PARTS.append(consumer)


PARTS, EVENTS = [], []
app.steps["consumer"].add(Looking)


def story(send):
    """All that is heard of one task. A later task shows that the worker is done with it."""
    HEARD.clear()
    result = send()
    while not (result.ready() or any("%(description)s" in str(each) for each in HEARD)):
        time.sleep(0.01)
    last = mark.delay()
    while not any(each["uuid"] == last.id and each["type"] == "task-succeeded" for each in EVENTS):
        time.sleep(0.01)
    told = [each for each in HEARD if result.id in str(each) or each[0].startswith("request")]
    events = sorted((each["type"], sorted(each)) for each in EVENTS if each["uuid"] == result.id)
    meta = app.backend.get_task_meta(result.id)
    stored = {
        name: shape(value) for name, value in meta.items() if name not in ("date_done", "traceback", "worker")
    }
    return sorted(told, key=lambda each: (each[0], str(each[1:]))), events, stored


def hear_events(listening):
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, {"*": lambda each: "uuid" in each and EVENTS.append(each)})
        receiver.on_consume_ready = lambda *args, **kwargs: listening.set()
        receiver.capture(wakeup=False)


threading.Thread(target=hear_events, args=(listening := threading.Event(),), daemon=True).start()
listening.wait()
with start_worker(
    app, pool="solo", perform_ping_check=False, loglevel="INFO", hostname="w@h", shutdown_timeout=30
) as worker:
    logging.getLogger().addHandler(Lines())
    for how in ("done", "fail", "throw", "retry", "ignore", "reject"):
        see(lambda how=how: story(lambda: act.delay(how)), label=how)
    see(
        lambda: story(lambda: act.apply_async(["done"], expires=-1))[::2],
        lambda: [worker.hostname, worker.concurrency, sorted(worker.info()), sorted(worker.stats())],
        lambda: [worker.state.total_count["mark"], worker.pool.num_processes],
    )
    [consumer] = PARTS
    see(
        lambda: [
            consumer.hostname,
            consumer.controller is worker,
            consumer.app is app,
            consumer.pid == os.getpid(),
        ],
        lambda: [
            [queue.name for queue in consumer.task_consumer.queues],
            consumer.task_consumer.consuming_from("x"),
        ],
        lambda: [consumer.connection.transport.driver_type, consumer.event_dispatcher.hostname],
        lambda: [consumer.qos.value, consumer.prefetch_multiplier, consumer.initial_prefetch_count],
    )

app.conf.result_extended = False


def by_hand(how, **headers):
    request = Request(TaskMessage("act", "by hand", [how], **headers), app=app)
    return (
        request.name,
        request.args,
        request.expires,
        shape(request.execute()),
        act.AsyncResult("by hand").state,
    )


see(lambda: by_hand("fail"), lambda: by_hand("done", shadow="other"))
