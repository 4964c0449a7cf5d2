import time
from pathlib import Path

from benchmarks.contenders import DAY, QUEUE, SETUP, URL, stamps, work
from benchmarks.contenders.keyed import QUIET, RATE, RULE, key_of
from potatoq import Celery
from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique

BULK = 10_000
RULES = {
    "Limit": Limit(1, key="key"),
    "Ordered": Ordered(key="key"),
    "Ordered by name": Ordered(key="key"),
    "Rate": Rate(f"{RATE}/s"),
    "Fair": Fair(key="key"),
    "Unique": Unique(key="key"),
    "Debounce": Debounce(QUIET, key="key"),
    "Batch": Batch(100, QUIET),
}

app = Celery("bench", broker=URL)
app.conf.update(task_default_queue=QUEUE, worker_state_dir=str(Path("state").absolute()))
if "state_url" in SETUP:
    app.conf.broker_transport_options = {"state_url": SETUP["state_url"]}


def one(number, key):
    return time.sleep(DAY) if key == "blocked" else work(number)


def many(calls):
    return [work(call.args[0]) for call in calls]


noop = app.task(many if RULE == "Batch" else one, name="noop", shared=False, flow=RULES.get(RULE))


def send_bulk(start, stop, key=None):
    calls = [(number, key or key_of(number)) for number in range(start, stop)]
    if not RULE.endswith("by name"):
        noop.delay_many(calls)
        return
    with Celery("sender", broker=URL, set_as_current=False) as sender, sender.bulk():
        for args in calls:
            sender.send_task("noop", args, queue=QUEUE)


def _fill(tasks, key=None):
    for start in range(0, tasks, BULK):
        send_bulk(start, min(start + BULK, tasks), key)


def line_up(blocked, tasks):
    _fill(blocked, "blocked")
    _fill(tasks)
    assert app.monitor.backlog() == blocked + tasks


def behind_tenant(tasks):
    """Once the worker runs, sends one tenant's calls and then another's only call. Returns when that was."""
    send_bulk(0, 1, "noisy")
    while not stamps[0]:
        time.sleep(0.01)
    _fill(tasks, "noisy")
    sent = time.monotonic()
    noop.delay(tasks, "quiet")
    return sent
