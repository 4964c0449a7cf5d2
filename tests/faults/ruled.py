"""A task under each flow rule, and sends for them. A call's key is in its name, as in `ordered-7.1-3590`."""

import time

from potatoq.flow import Batch, Debounce, Fair, Limit, Ordered, Rate, Unique

LIMIT, RATE, PERIOD, BATCH, FLOOD = 2, 4, 0.5, 5, 12
MIX = {"limited": 1, "late": 0.5, "ordered": 1.5, "rated": 0.1, "unique": 1, "debounced": 1, "batched": 1}
MIX["fair"] = 0.2
MERGED = ("unique", "debounced")
BURST = {"rated": 4 * RATE}  # other kinds come a few at a time
NEW_KEYS_EVERY = 500  # sends, so that no key's line grows for the whole run


def declare(app, work, note_failure):
    def task(name, flow, **options):
        options = {"name": name, "bind": True, "shared": False, "on_failure": note_failure} | options
        return app.task(flow=flow, **options)

    def run(self, key, name):
        return work(name, 0.01)

    limit = Limit(LIMIT, key="key", name="limited")
    task("ruled.limited", limit)(run)
    task(
        "ruled.late", [limit, Fair(key="key")], acks_late=True, reject_on_worker_lost=True, on_failure=_ignore
    )(run)
    # One at a time, so that a worker which stalls with a call cannot be passed.
    task("ruled.fair", [Fair(key="tenant"), Limit(1, key="key")])(lambda self, key, name, tenant: work(name))
    task("ruled.rated", Rate(f"{RATE}/{PERIOD}s", key="key"))(run)
    task("ruled.unique", Unique(key="key"), ignore_result=False)(run)
    task("ruled.debounced", Debounce(0.1, key="key", max_wait=1), ignore_result=False)(run)

    @task("ruled.ordered", Ordered(key="key"), on_failure=_ignore)
    def ordered(self, key, name):
        work(f"{name}/retry" if self.request.retries else name, 0.002)
        if retries(name) and not self.request.retries:
            raise self.retry(countdown=0.05)

    @task("ruled.batched", Batch(BATCH, 0.1, key="key"), ignore_result=False)
    def batched(self, calls):
        app.note("batch", self.request.id, whose=",".join(call.id for call in calls))
        time.sleep(0.01)
        return [work(call.id) for call in calls]


def _ignore(*_):
    pass


def retries(name):
    return number_of(name) % 10 == 0


def kind_of(name):
    return name.partition("-")[0]


def is_ruled(name):
    return kind_of(name) in MIX and name.count("-") == 2


def key_of(name):
    return name.split("-")[1]


def number_of(name):
    return int(name.split("-")[2].removesuffix("/retry"))


class Sender:
    """`stranger` is an app that lacks the tasks."""

    def __init__(self, app, stranger, evidence, random):
        self._app, self._stranger, self._evidence, self._random = app, stranger, evidence, random
        self._number = 0

    def send(self, kind, attempts):
        """Returns the names of the calls."""
        if kind == "fair":  # one tenant's flood, and then another's only call
            with self._app.bulk():
                tenants = [f"noisy {attempts}"] * FLOOD + [f"quiet {attempts}"]
                return [self._send_one(kind, str(attempts), tenant=each) for each in tenants]
        key = f"{attempts // NEW_KEYS_EVERY}.{self._random.randrange(2)}"
        return [self._send_one(kind, key) for _ in range(BURST.get(kind) or self._random.randint(1, 7))]

    def _send_one(self, kind, key, **more):
        self._number += 1
        name = f"{kind}-{key}-{self._number}"
        task, arguments = self._app.tasks[f"ruled.{kind}"], {"key": key, "name": name, **more}
        if kind == "unique" and self._random.random() < 0.5:  # it may be given an equal call's id
            self._evidence.ids[name] = task.delay(**arguments).id
        elif self._goes_by_name(kind, key):
            self._stranger.send_task(
                task.name, kwargs=arguments, task_id=name, ignore_result=kind not in MERGED
            )
        else:
            task.apply_async(kwargs=arguments, task_id=name)
        if kind == "ordered" and retries(name):
            self._evidence.followers[f"{name}/retry"] = [name]
        return name

    def _goes_by_name(self, kind, key):
        """A worker then moves it in from its queue. Order holds among the calls that go the same way."""
        if kind in ("ordered", "debounced"):
            return key.endswith(".1")
        return kind == "limited" and self._random.random() < 0.5
