"""Events and the picture of a cluster that is built from them, and remote control with nobody listening."""

import pickle
import time

from celery import Celery
from celery.app.control import Control, Inspect, flatten_reply
from celery.events import Event, get_exchange, group_from
from celery.events.snapshot import Polaroid
from celery.events.state import State, Task, Worker, heartbeat_expires
from celery.worker.control import Panel, control_command, inspect_command
from observing import error_of, see

app = Celery("proj", broker="memory://")
NOW = time.time()


def event(kind, clock, **fields):
    return Event(
        kind, **{"hostname": "w@h", "clock": clock, "timestamp": NOW, "local_received": NOW} | fields
    )


def state_after(*events, **options):
    state = State(**options)
    for each in events:
        state.event(each)
    return state


def life(id, name="add", start=0):
    return [
        event("task-sent", start + 1, uuid=id, name=name, hostname="gen@h", args="(1,)", root_id="r"),
        event("task-received", start + 2, uuid=id, name=name, args="(1,)", kwargs="{}", retries=0),
        event("task-started", start + 3, uuid=id, pid=3),
        event("task-succeeded", start + 4, uuid=id, result="2", runtime=0.5),
    ]


def without_times(task):
    return {name: value for name, value in task.as_dict().items() if value != NOW}


see(
    lambda: [sorted(Event("a-b", x=1)), Event("a-b", {"x": 1}, timestamp=3), group_from("task-failed")],
    lambda: [(e.name, e.type) for e in [get_exchange(app.connection()), get_exchange(app.connection(), "x")]],
    lambda: [heartbeat_expires(100), heartbeat_expires(100, 10, 150)],
    lambda: [State(), state_after(*life("a")), state_after(*life("a")).tasks["a"], Task("x"), Worker("x")],
    lambda: without_times(state_after(*life("a")).tasks["a"]),
    lambda: without_times(state_after(*reversed(life("a"))).tasks["a"]),
    lambda: [
        (t.info(), t.info(["name"], ["state"]), t.ready, t.origin, t.id)
        for t in state_after(*life("a")).tasks.values()
    ],
    lambda: [state_after(*life("a")[:n]).tasks["a"].state for n in (1, 2, 3, 4)],
    lambda: [
        state_after(*life("a")[:3], event(f"task-{kind}", 9, uuid="a")).tasks["a"].state
        for kind in ("failed", "retried", "revoked", "rejected", "progress")
    ],
    lambda: (
        state_after(event("task-retried", 1, uuid="a"), event("task-received", 2, uuid="a")).tasks["a"].state
    ),
    lambda: list(state_after(*life("a"), *life("b"), *life("c"), max_tasks_in_memory=2).tasks),
    lambda: State().event(event("task-received", 1, uuid="a", name="add")),
    lambda: State().event(event("worker-online", 1, freq=2)),
    lambda: State().event(event("other-thing", 1)),
    lambda: [State().get_or_create_task("a"), State().get_or_create_worker("w", pid=1)],
    lambda: State().task_event("received", event("task-received", 1, uuid="a")),
    lambda: State().worker_event("online", event("worker-online", 1)),
    lambda: [
        Task("a") == Task("a"),
        Task("a") != Task("b"),
        Worker("a") == Worker("a"),
        len({Task("a"), Task("a")}),
    ],
    lambda: [
        Worker("w").alive,
        Worker("w").status_string,
        Worker("w").id,
        Worker("w").heartbeats,
        Worker("w").freq,
    ],
    lambda: pickle.loads(pickle.dumps(state_after(*life("a")))).tasks["a"].result,
    lambda: pickle.loads(pickle.dumps(Worker("w", 3))).pid,
)


@see
def questions_about_tasks():
    state = state_after(*life("a"), *life("b", "mul", 10), *life("c", start=20)[:2])
    ids = [
        [id for id, _ in found]
        for found in (
            state.tasks_by_time(),
            state.tasks_by_time(reverse=False),
            state.tasks_by_timestamp(1),
            state.tasks_by_type("add"),
            state.tasks_by_worker("w@h", limit=2),
            state.itertasks(2),
        )
    ]
    sets = sorted(task.id for task in state.tasks_by_type["add"])
    counts = [state.event_count, state.task_count, state.task_types(), list(state.alive_workers())]
    state.clear_tasks()
    left = list(state.tasks)
    state.freeze_while(lambda: None, clear_after=True)
    return ids, sets, counts, left, state


@see
def parents_and_children():
    child = event("task-received", 9, uuid="b", name="add", parent_id="a", root_id="a")
    tasks = state_after(child, *life("a")).tasks
    return list(tasks["a"].children), tasks["b"].parent, tasks["b"].root, tasks["a"].as_dict()["children"]


@see
def a_worker_comes_and_goes():
    seen, left = [], []
    state = State(
        callback=lambda state, event: seen.append(event["type"]),
        on_node_join=seen.append,
        on_node_leave=left.append,
    )
    state.event(event("worker-online", 1, freq=2, sw_ver="1", pid=4))
    for clock in range(6):
        state.event(event("worker-heartbeat", clock, active=1, processed=clock, local_received=NOW + clock))
    worker = state.workers["w@h"]
    alive = [
        worker.alive,
        worker.processed,
        len(worker.heartbeats),
        worker.id,
        worker.heartbeat_expires - NOW,
    ]
    state.event(event("worker-offline", 9))
    return seen, left, alive, worker.alive, list(state.workers)


@see
def a_camera():
    class Camera(Polaroid):
        clear_after = True

        def on_shutter(self, state):
            shots.append(state.event_count)

    shots, state = [], state_after(*life("a"))
    camera = Camera(state, app=app)
    camera.capture()
    camera.capture()
    return shots, camera.freq, camera.cleanup_freq, camera.maxrate


@see
def events_reach_a_receiver():
    heard = []
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": heard.append})
        with app.events.Dispatcher(connection, hostname="me", groups=["mine"]) as dispatcher:

            def send(*args, **kwargs):
                dispatcher.send("other-thing")
                dispatcher.send("mine-thing", size=1)

            receiver.on_consume_ready = send
            receiver.capture(limit=1, timeout=10, wakeup=False)
    return [(sorted(each), each["type"], each["hostname"]) for each in heard]


@see
def a_dispatcher_can_be_turned_off():
    calls = []
    dispatcher = app.events.Dispatcher(app.connection(), enabled=False)
    dispatcher.on_enabled.add(lambda: calls.append("on"))
    dispatcher.on_disabled.add(lambda: calls.append("off"))
    dispatcher.send("a-b")
    dispatcher.enable()
    dispatcher.disable()
    return calls, dispatcher.enabled, dispatcher.serializer, dispatcher.exchange.name


def order(method, *args, **kwargs):
    """What a method of Control hands to `broadcast`."""
    control, calls = Control(app), []
    control.broadcast = lambda command, **given: calls.append(
        (command, given.get("arguments"), given.get("destination"))
    )
    getattr(control, method)(*args, **kwargs)
    return calls


def question(method, *args, **kwargs):
    calls = []
    asker = Inspect(app=app)
    asker._request = lambda command, **given: calls.append((command, given))
    getattr(asker, method)(*args, **kwargs)
    return calls


see(
    lambda: [order("revoke", "a"), order("revoke", ["a"], ["w"], True, "KILL"), order("terminate", "a")],
    lambda: order("revoke_by_stamped_headers", {"h": "v"}),
    lambda: [order("rate_limit", "t", "1/s"), order("time_limit", "t", 1, 2), order("ping", ["w"])],
    lambda: [order("add_consumer", "q"), order("add_consumer", "q", "e", "topic", "k", {"durable": False})],
    lambda: [
        order("cancel_consumer", "q"),
        order("enable_events"),
        order("disable_events"),
        order("heartbeat"),
    ],
    lambda: [order("pool_grow"), order("pool_shrink", 2), order("autoscale", 3, 1), order("shutdown")],
    lambda: [
        order("pool_restart"),
        order("pool_restart", ["m"], True),
        order("election", "i", "topic", "act"),
    ],
    lambda: [
        question(each) for each in ("active", "scheduled", "reserved", "stats", "revoked", "clock", "report")
    ],
    lambda: [
        question("registered", "rate_limit"),
        question("query_task", "a", "b"),
        question("query_task", ["a"]),
    ],
    lambda: [question("conf"), question("active_queues"), question("ping"), question("active", safe=True)],
    lambda: [question("hello", "w"), question("memsample"), question("memdump"), question("objgraph")],
    lambda: [flatten_reply([{"a": 1}, {"b": 2}]), flatten_reply([])],
    lambda: flatten_reply([{"a": 1}, {"a": 2}]),
    lambda: [app.control.ping(timeout=0.01), app.control.inspect(timeout=0.01).ping(), app.control.purge()],
    lambda: [app.control.broadcast("anything"), app.control.discard_all(), app.control.inspect().timeout],
    lambda: error_of(app.control.broadcast, "ping", destination="w"),
    lambda: [
        (box.namespace, box.type, box.exchange.name, box.reply_exchange.name) for box in [app.control.mailbox]
    ],
    lambda: sorted(Panel.data.keys() - {"last_periodic_runs"}),
    lambda: {
        name: (meta.type, meta.visible, meta.variadic, meta.alias)
        for name, meta in Panel.meta.items()
        if name != "last_periodic_runs"
    },
)


@see
def commands_of_a_project():
    @control_command(args=[("n", int)], signature="<n>", alias="more")
    def grow_stock(state, n):
        """Add to the stock."""

    @inspect_command(name="stock", default_timeout=3)
    def count(state):
        pass

    return tuple(Panel.meta["grow_stock"]), tuple(Panel.meta["stock"]), Panel.data["more"] is grow_stock
