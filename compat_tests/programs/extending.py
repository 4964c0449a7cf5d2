"""Classes of a project's own, put where the user guide says that they can go."""

import io
import logging
import os
import pickle
from datetime import timedelta

from celery import Celery, Task, chord, signals, states
from celery.app import defaults
from celery.app.log import Logging, TaskFormatter
from celery.app.registry import TaskRegistry
from celery.app.routes import MapRoute, Router, prepare
from celery.app.utils import filter_hidden_settings
from celery.backends.base import BaseBackend, DisabledBackend, KeyValueStoreBackend
from celery.contrib.testing.app import TestApp, Trap
from celery.exceptions import ChordError
from celery.loaders import get_loader_cls
from celery.loaders.base import BaseLoader, autodiscover_tasks, find_related_module
from celery.result import AsyncResult, GroupResult
from kombu import Exchange, Queue
from observing import error_of, see, see_each

app = Celery("proj", broker="memory://", backend="cache+memory://")


class Shelf(KeyValueStoreBackend):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.items = {}

    def get(self, key):
        return self.items.get(key)

    def mget(self, keys):
        return [self.get(key) for key in keys]

    def set(self, key, value):
        self.items[key] = value

    def delete(self, key):
        self.items.pop(key, None)


class Rows(BaseBackend):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.rows = {}

    def _store_result(self, task_id, result, state, traceback=None, request=None, **kwargs):
        self.rows[task_id] = {"task_id": task_id, "status": state, "result": result, "traceback": traceback}

    def _get_task_meta_for(self, task_id):
        return self.meta_from_decoded(
            dict(self.rows.get(task_id, {"status": states.PENDING, "result": None}))
        )


def life_of_a_result(make):
    store = make()
    seen = [store.get_state("a"), store.get_result("a"), store.get_traceback("a"), store.get_children("a")]
    store.mark_as_started("a", pid=1)
    seen += [store.get_state("a"), store.get_result("a")]
    store.mark_as_failure("a", KeyError("k"), "trace")
    seen += [store.get_state("a"), store.get_result("a"), store.get_traceback("a")]
    store.mark_as_done("a", {"x": (1, 2)})
    seen += [AsyncResult("a", store).get(1), store.wait_for("a")["status"], store.is_cached("a")]
    return seen, error_of(store.wait_for, "b", 0.01, 0.01), error_of(store.forget, "a")


def groups_in_a_store(make):
    store = make()
    saved = GroupResult("g", [AsyncResult("a", store)])
    return (
        store.restore_group("g"),
        store.save_group("g", saved),
        store.restore_group("g"),
        store.delete_group("g"),
    )


STORES = (
    lambda: Shelf(app),
    lambda: Shelf(app, serializer="pickle", accept=["pickle"]),
    lambda: Rows(app),
    lambda: Celery(backend="db+sqlite:///results.db", set_as_current=False).backend,
    lambda: Celery(backend=f"file://{os.getcwd()}", set_as_current=False).backend,
)
see_each(life_of_a_result, *STORES)
see_each(groups_in_a_store, *STORES[:2], *STORES[3:])
shelf = Shelf(app)
see(
    lambda: [shelf.get_key_for_task("a"), shelf.get_key_for_group("a", "x"), shelf.get_key_for_chord("a")],
    lambda: [
        error_of(shelf.get_key_for_task, None),
        shelf.get_key_for_task(b"a"),
    ],
    lambda: [shelf.prepare_expires(each, int) for each in (None, 1.5, timedelta(minutes=1))],
    lambda: [shelf.prepare_persistent(), shelf.prepare_persistent(False), shelf.as_uri(), shelf.expires],
    lambda: [
        Shelf(app, url="s://u:p@h/x").as_uri(),
        Shelf(app, url="s://u:p@h/x").as_uri(include_password=True),
    ],
    lambda: [shelf.encode({"a": 1}), shelf.decode('{"a": 1}'), shelf.decode(None), shelf.content_type],
    lambda: [shelf.encode_result(KeyError(1), "FAILURE"), shelf.encode_result(AsyncResult("a"), "SUCCESS")],
    lambda: shelf.exception_to_python(shelf.prepare_exception(ChordError("x"))),
    lambda: [shelf.exception_to_python(None), error_of(shelf.exception_to_python, {"exc_message": "x"})],
    lambda: (shelf.mark_as_done("m", 1), [(id, meta["result"]) for id, meta in shelf.get_many(["m"])]),
    lambda: error_of(list, shelf.get_many(["absent"], timeout=0.01, interval=0.01)),
    lambda: [error_of(getattr(KeyValueStoreBackend(app), name), "k") for name in ("get", "delete", "incr")],
    lambda: [
        error_of(BaseBackend(app).forget, "a"),
        error_of(shelf.add_to_chord, "g", None),
        shelf.cleanup(),
    ],
    lambda: [DisabledBackend(app).store_result("a", 1, "SUCCESS"), DisabledBackend(app).as_uri()],
    lambda: [
        error_of(getattr(DisabledBackend(app), name), "a") for name in ("get_state", "get_result", "wait_for")
    ],
    lambda: [error_of(chord([Celery().signature("a")], Celery().signature("b")).delay), app.set_current()],
    lambda: type(pickle.loads(pickle.dumps(app.backend))),
    lambda: [
        (app.backend.set("k", "v"), app.backend.delete("k"), app.backend.get("k"), app.backend.expire("k", 1))
    ],
    lambda: (app.backend.set("n", 0), app.backend.incr("n"), app.backend.incr("n"))[1:],
    lambda: type(Celery(backend=Shelf, set_as_current=False).backend),
    lambda: type(Celery(backend="__main__:Shelf", set_as_current=False).backend),
    lambda: Celery(backend="__main__.Shelf+s://h", set_as_current=False).backend.url,
)


def redis_at(url):
    backend = Celery(backend=url, set_as_current=False).backend
    return [
        backend.connparams.get(name) for name in ("host", "port", "db", "password", "username")
    ], backend.as_uri()


see_each(redis_at, "redis://u:p%40@h:7/2", "redis://:p@h:1/0")


class Loader(BaseLoader):
    def read_configuration(self):
        return {"task_default_queue": "loaded"}

    def on_worker_init(self):
        self.inits = getattr(self, "inits", 0) + 1


@see
def a_loader():
    own = Celery(loader=Loader, set_as_current=False, include=["json"])
    own.loader.init_worker()
    own.loader.init_worker()
    return own.conf.task_default_queue, own.loader.inits, own.loader.task_modules, own.loader.now().tzinfo


see(
    lambda: [get_loader_cls("app"), get_loader_cls("default"), get_loader_cls(Loader)],
    lambda: [find_related_module("json", "tool").__name__, find_related_module("json", "absent")],
    lambda: [error_of(find_related_module, "absent", "tasks"), find_related_module("json", None).__name__],
    lambda: [each and each.__name__ for each in autodiscover_tasks(["json", "logging"], "tool")],
    lambda: app.loader.cmdline_config_parser(
        ["worker.prefetch_multiplier=2", 'task.queues=(list)["a"]', "broker.url=x"]
    ),
    lambda: error_of(app.loader.cmdline_config_parser, ["worker.prefetch_multiplier=x"]),
    lambda: [
        defaults.DEFAULT_PROCESS_LOG_FMT,
        defaults.DEFAULT_TASK_LOG_FMT,
        defaults.find("always_eager")[:2],
    ],
    lambda: [defaults.Option(1, type="int").to_python("2"), defaults.Option(type="bool").to_python("no")],
    lambda: filter_hidden_settings(
        {"API_KEY": 1, "a": {"secret": 2, "b": 3}, "broker_url": "amqp://u:p@h:5672//"}
    ),
)


@see
def a_registry():
    class Named(Task):
        name = "named"

    registry = TaskRegistry()
    registry.register(Named)
    seen = [
        type(registry["named"]),
        sorted(registry.regular()),
        error_of(registry.register, type("T", (Task,), {})),
    ]
    registry.unregister(Named)
    return seen, error_of(registry.unregister, "named"), error_of(registry.__getitem__, "named")


def routed(routes, name="a.b", **options):
    queues = app.amqp.Queues([Queue("celery"), Queue("video", Exchange("media"), "v")])
    found = Router(prepare(routes), queues, True, app=app).route(options, name)
    return found | {"queue": (found["queue"].name, found["queue"].exchange.name, found["queue"].routing_key)}


see(
    lambda: [routed({"a.*": "video"}), routed({"a.b": {"queue": "new", "priority": 1}}), routed(None)],
    lambda: [routed([lambda *_, **__: None, {"a.b": "video"}]), routed({"a.b": "video"}, queue="celery")],
    lambda: [MapRoute({"a.b": "q"})("a.b"), MapRoute([("a.*", {"queue": "q"})])("a.c"), MapRoute({})("x")],
)


@see
def a_task_formatter():
    @app.task(name="logs")
    def logs():
        return line()

    def line():
        record = logging.LogRecord("n", 20, "", 0, "text", (), None)
        return TaskFormatter("%(task_name)s[%(task_id)s] %(message)s", use_color=False).format(record)

    return line(), logs.apply(task_id="id").get()


@see
def logging_is_set_up_once():
    heard, out = [], io.StringIO()
    signals.after_setup_logger.connect(lambda **given: heard.append(sorted(given)), weak=False)
    signals.after_setup_task_logger.connect(lambda logger, **_: heard.append(logger.name), weak=False)
    app.conf.worker_log_format = "%(levelname)s %(message)s"
    for _ in range(2):
        app.log.setup_logging_subsystem("INFO", out, colorize=False)
    logging.getLogger("mine").info("hello")
    return (
        heard,
        out.getvalue(),
        Logging._setup,
        app.log.get_default_logger().name,
        app.log.supports_color(),
    )


def a_task_body():
    pass


@see
def a_subclass_of_the_app():
    class Mine(Celery):
        builtin_fixups = frozenset({lambda app: made.append(app.main)})
        registry_cls = "collections:OrderedDict"

        def gen_task_name(self, name, module):
            return f"mine.{name}"

    made = []
    mine = Mine("m", set_as_current=False)
    return made, mine.task(a_task_body).name, type(mine.tasks), Mine(fixups=[], set_as_current=False).fixups


see(
    lambda: [
        (each.conf.broker_url, each.conf.result_backend, each.main)
        for each in [TestApp(set_as_current=False)]
    ],
    lambda: error_of(getattr, Trap(), "anything"),
    lambda: app.connection("amqp://h", "user", "word", "vhost", 7).info()["virtual_host"],
)
