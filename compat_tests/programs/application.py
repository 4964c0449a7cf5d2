"""The app's own API: its parts, its loader, and kombu's objects."""

import os
import pathlib
import pickle
import threading
from unittest import mock

from celery import Celery, current_app
from celery._state import connect_on_app_finalize, get_current_app
from celery.app import app_or_default, pop_current_task, push_current_task
from celery.app.amqp import AMQP, Queues
from celery.app.autoretry import add_autoretry_behaviour
from celery.app.routes import Router, expand_router_string, prepare
from celery.app.utils import Settings, appstr, filter_hidden_settings, find_app, sanitize_url
from celery.loaders import get_loader_cls
from celery.loaders.base import BaseLoader, autodiscover_tasks, find_related_module
from celery.loaders.default import Loader
from celery.utils.nodenames import worker_direct
from kombu import Exchange, Queue
from observing import error_of, named, see, see_each


def new_app(**settings):
    app = Celery("proj", broker="memory://", backend="cache+memory://", set_as_current=False)
    app.conf.update(settings)
    return app


def write(path, text=""):
    pathlib.Path(path).parent.mkdir(exist_ok=True)
    pathlib.Path(path).write_text(text)


def shown(queue):
    exchange = queue.exchange
    return queue.name, exchange and (exchange.name, exchange.type), queue.routing_key, queue.queue_arguments


def all_shown(queues):
    return {name: shown(queue) for name, queue in queues.items()}


def after(thing, change):
    change(thing)
    return thing


for package in ("shop", "blog", "broken"):
    write(f"{package}/__init__.py")
write("shop/tasks.py")
write("shop/jobs.py")
write("shop/apps.py", "class Config: pass")
write("broken/tasks.py", "import not_installed")
write("config.py", "worker_concurrency = 7\nclass Inner:\n    worker_concurrency = 8")
write("holder.py", "import __main__\napp = __main__.new_app()")
app = new_app()

see(
    lambda: (repr(app), repr(Celery(set_as_current=False)), appstr(app), Celery[int].__origin__),
    lambda: (current_app.main, type(current_app.loader), app_or_default(app) is app),
    lambda: (type(app.loader), type(app.amqp), type(app.tasks), isinstance(app.conf, Settings)),
    lambda: (app.IS_WINDOWS, app.IS_macOS, app.SYSTEM, app.steps, app.user_options),
    lambda: (app.oid == app.oid, app.thread_oid == app.thread_oid, app.clock.forward() > 0),
    lambda: (app.Task.__name__, app.Task._app is app, app.Task.abstract, app.Task().app is app),
    lambda: [part.app is app for part in (app.AsyncResult, app.GroupResult, app.ResultSet, app.Beat)],
    lambda: (str(app.timezone), str(app.now().tzinfo), app.uses_utc_timezone()),
    lambda: (
        str(new_app(timezone="Asia/Tokyo").now().tzinfo),
        new_app(timezone="Asia/Tokyo").uses_utc_timezone(),
    ),
    lambda: (app.either("task_serializer", None, "x"), app.either("task_serializer", None)),
    lambda: app.signature("x", (1,)).app is app,
    lambda: error_of(app.config_from_envvar, "UNSET_VARIABLE"),
    lambda: app.config_from_envvar("UNSET_VARIABLE", silent=True),
    lambda: error_of(new_app().config_from_object, "absent", force=True),
    lambda: new_app().config_from_object("absent", force=True, silent=True) and None,
    lambda: error_of(app.worker_main, ["beat"]),
    lambda: Celery(set_as_current=False, include=["a"], changes={"mine": 1}).conf.include,
    lambda: Celery(set_as_current=False, config_source="config:Inner").conf.worker_concurrency,
    lambda: Celery(set_as_current=False, broker="memory://a", backend="disabled").conf.broker_url,
    lambda: sorted(Celery(set_as_current=False, tasks={"mine": app.tasks["celery.map"]})._tasks),
    lambda: app.prepare_config({"worker_concurrency": 2}),
    lambda: sanitize_url("redis://user:secret@host/0"),
    lambda: filter_hidden_settings({"API_KEY": "secret", "colour": "red"}),
    lambda: (find_app("holder").main, find_app("holder:app").main),
    lambda: "secret" in new_app(broker_url="redis://:secret@host/0", MY_TOKEN="secret").bugreport(),
)


def from_words(words):
    app = new_app()
    app.config_from_cmdline(words, namespace="worker")
    return [
        app.conf.get(name)
        for name in ("worker_prefetch_multiplier", "task_always_eager", "mine_a", "task_routes")
    ]


see_each(
    from_words,
    [".prefetch_multiplier=3", "task_always_eager=yes"],
    ["worker.prefetch_multiplier=3", "task.always_eager=no"],
    ["mine.a=(int)3", 'task_routes=(json){"a": "q"}'],
    ["mine.a=(string)3"],
)
see(lambda: error_of(from_words, ["broker.port=many"]))


@see
def an_app_is_pickled_with_its_settings():
    app = Celery("proj", set_as_current=False, config_source="config", task_cls="__main__:Counting")
    app.conf.mine = 1
    copy = pickle.loads(pickle.dumps(app))
    return copy is app, copy.main, copy.conf.mine, copy.conf.worker_concurrency, get_current_app() is copy


class Counting(app.Task):
    pass


@see
def the_current_app_is_for_each_thread():
    seen = []
    with Celery("here") as here:
        thread = threading.Thread(target=lambda: seen.append((current_app.main, here.thread_oid)))
        thread.start()
        thread.join()
        return current_app.main, seen[0][0], seen[0][1] == here.thread_oid


@see
def hooks_run_in_order():
    log = []

    class Hooked(Celery):
        def on_init(self):
            log.append("init")

        def on_configure(self):
            log.append("configure")

    app = Hooked(set_as_current=False)
    app.on_after_configure.connect(lambda sender, source, **rest: log.append(source is app.conf), weak=False)
    app.on_after_finalize.connect(lambda sender, **rest: log.append(sender.finalized), weak=False)
    connect_on_app_finalize(lambda finalized: finalized is app and log.append("any app"))
    app.add_defaults(lambda: log.append("defaults") or {"mine": 1})
    log.append(app.configured)
    log.append(app.conf.mine)
    app.finalize()
    app.finalize()
    return log


@see
def the_current_task_can_be_set():
    task = app.task(named(lambda: 1), shared=False)
    push_current_task(task)
    seen = app.current_task == task, app.current_worker_task
    pop_current_task()
    return seen, app.current_task


@see
def automatic_retries_can_be_added():
    calls = []
    task = app.task(named(lambda: calls.append(1) or 1 / 0, "divides"), shared=False)
    add_autoretry_behaviour(task, autoretry_for=(ArithmeticError,), retry_kwargs={"max_retries": 1})
    return task.apply().state, calls


def discovered(arguments):
    app = new_app()
    app.autodiscover_tasks(*arguments)
    before = set(app.loader.task_modules)
    return before, error_of(app.loader.import_default_modules), app.loader.task_modules


see_each(
    discovered,
    (["shop", "blog"],),
    (lambda: ["shop"], "jobs"),
    (["shop"], None, True),
    (["shop.apps.Config"],),
)
see(
    lambda: error_of(new_app().autodiscover_tasks, ["broken"], force=True),
    lambda: error_of(new_app().autodiscover_tasks, ["absent"], force=True),
    lambda: [module and module.__name__ for module in autodiscover_tasks(["shop", "blog"])],
    lambda: find_related_module("blog", "tasks"),
    lambda: new_app(imports="config", include=["shop.jobs"]).loader.default_modules,
    lambda: [each.__name__ for each in new_app(imports=["config"]).loader.import_default_modules()],
    lambda: (get_loader_cls("default"), get_loader_cls("app"), get_loader_cls(BaseLoader)),
    lambda: (
        after(BaseLoader(app), lambda loader: loader.config_from_object("config")).conf.worker_concurrency
    ),
    lambda: BaseLoader(app).config_from_object("absent", silent=True),
    lambda: BaseLoader(app).cmdline_config_parser(["worker.prefetch_multiplier=3"]),
    lambda: BaseLoader(app).find_module("config").__name__,
    lambda: (BaseLoader(app).now().tzinfo, BaseLoader(app).configured),
    lambda: (bool((loader := Loader(app)).read_configuration().get("imports")), loader.configured),
    lambda: error_of(Loader(app).read_configuration, fail_silently=False),
)


@see
def the_environment_names_a_settings_module():
    with mock.patch.dict(os.environ, CELERY_CONFIG_MODULE="config"):
        apps = Celery(set_as_current=False), Celery(set_as_current=False, loader="default")
        return [app.conf.worker_concurrency for app in apps], apps[1].loader.configured


@see
def a_loader_supplies_settings():
    class Mine(BaseLoader):
        def read_configuration(self):
            return {"worker_concurrency": 3}

    return Celery(set_as_current=False, loader=Mine).conf.worker_concurrency


def queues_of(settings):
    amqp = new_app(**settings).amqp
    known = all_shown(amqp.queues)
    return known, shown(amqp.queues["new"]), shown(amqp.default_queue), repr(amqp.default_exchange)


see_each(
    queues_of,
    {},
    {"task_default_queue": "q", "task_default_exchange": "e", "task_default_exchange_type": "topic"},
    {"task_default_routing_key": "k", "task_queue_max_priority": 9},
    {"task_default_queue_type": "quorum", "task_create_missing_queue_type": "quorum"},
    {"task_create_missing_queue_exchange_type": "topic"},
    {"task_queues": [Queue("a"), Queue("b", Exchange("e", "topic"), "k.#")]},
    {"task_queues": [Queue("a", queue_arguments={"x-max-priority": 3})], "task_queue_max_priority": 9},
    {"task_queues": {"a": {"exchange": "e", "binding_key": "k"}}},
    {"task_create_missing_queue_type": "unknown"},
)


def two():
    return Queues([Queue("a", alias="first"), Queue("b")], Exchange("default"), default_routing_key="key")


def consumed_after(change):
    return list(after(two(), change).consume_from)


see_each(
    consumed_after,
    lambda queues: queues.select(["a", "new"]),
    lambda queues: queues.select("first"),
    lambda queues: queues.select(None),
    lambda queues: queues.deselect("first"),
    lambda queues: (queues.select("a"), queues.select_add("c")),
    lambda queues: queues.select_add("c", routing_key="k"),
    lambda queues: queues.add("c"),
    lambda queues: queues["routed"],
)
see(
    lambda: all_shown(two()),
    lambda: issubclass(error_of(Queues(create_missing=False).__getitem__, "new"), KeyError),
    lambda: (two().format(), two().format(indent=2, indent_first=False), Queues().format()),
    lambda: ("first" in two(), two()["first"].name, two().get("absent")),
    lambda: shown(two().add("c", exchange="e", exchange_type="topic", routing_key="k")),
    lambda: shown(two().add(Queue("c"))),
    lambda: shown(two().add("c")),
    lambda: shown(after(two(), lambda queues: queues.__setitem__("c", Queue("c")))["c"]),
    lambda: shown(Queues(max_priority=3, autoexchange=lambda name: Exchange("auto"))["new"]),
    lambda: shown(Queues().new_missing("new")),
    lambda: all_shown(app.amqp.Queues(None)),
    lambda: all_shown(app.amqp.Queues([Queue("a")], max_priority=2)),
    lambda: list(after(new_app(), lambda app: app.select_queues(["a"])).amqp.queues.consume_from),
    lambda: shown(worker_direct("node@host")),
)


def route(router, options=None):
    routed = router.route(options or {}, "t.add")
    return routed | {"queue": shown(routed["queue"])} if "queue" in routed else routed


see(
    lambda: route(app.amqp.router),
    lambda: route(app.amqp.router, {"queue": "q", "priority": 1}),
    lambda: route(app.amqp.router, {"exchange": "e", "routing_key": "k"}),
    lambda: route(new_app(task_routes={"t.*": {"queue": "q", "priority": 1}}).amqp.Router()),
    lambda: route(
        new_app(task_routes={"t.*": {"queue": "q", "priority": 1}}).amqp.router, {"priority": None}
    ),
    lambda: route(Router(prepare({"t.add": "a"}), two(), app=app)),
    lambda: route(new_app(task_create_missing_queues=False).amqp.router, {"queue": "absent"}),
    lambda: Router(prepare({"t.add": "a"}), two(), app=app).lookup_route("other"),
    lambda: shown(app.amqp.router.expand_destination("q")["queue"]),
    lambda: len(new_app(task_routes=[{"a": "q"}, {"b": "q"}]).amqp.routes),
    lambda: expand_router_string("os.getcwd").__name__,
)


def connection_of(settings):
    app = new_app(**settings)
    return [
        (each.as_uri(), each.transport_options, each.connect_timeout, each.heartbeat, each.ssl)
        for each in (app.connection_for_read(), app.connection_for_write(), app.connection(heartbeat=3))
    ]


see_each(
    connection_of,
    {"broker_url": None},
    {"broker_url": "redis://host/1", "broker_transport_options": {"a": 1}, "broker_connection_timeout": 9},
    {"broker_read_url": "amqp://u:p@read/v", "broker_write_url": "amqp://write", "broker_use_ssl": True},
)


@see
def kombu_sees_what_was_sent():
    app = new_app(task_default_queue="seen")
    app.send_task("first", (1,), headers={"mine": 1})
    app.send_task("later", countdown=60)
    app.send_task("purged")
    with app.connection_or_acquire() as connection:
        depth = connection.default_channel.queue_declare("seen", passive=True).message_count
        queue = connection.SimpleQueue("seen")
        first = queue.get(timeout=5)
        first.ack()
        return depth, first.payload, first.headers["mine"], app.amqp.TaskConsumer(connection).purge()


@see
def kombu_sees_a_task_that_is_due_later():
    app = new_app(task_default_queue="later")
    app.send_task("later", countdown=60)
    with app.pool.acquire(block=True) as connection:
        return connection.SimpleQueue("later", no_ack=True).get(timeout=5).headers["task"]


@see
def a_subclass_of_amqp_sees_each_message():
    log = []

    class Mine(AMQP):
        argsrepr_maxsize = 8

        def as_task_v2(self, *args, **options):
            message = super().as_task_v2(*args, **options)
            message.headers["mine"] = 1
            return message

    app = Celery(set_as_current=False, broker="memory://", amqp=Mine)
    with mock.patch.object(app.amqp, "send_task_message", lambda *args, **options: log.append(args[1:])):
        app.send_task("t.add", (1, 2, 3, 4, 5, 6), task_id="i", countdown=3)
    name, message = log[0]
    return name, message.headers["mine"], message.headers["argsrepr"], bool(message.headers["eta"])


@see
def a_producer_of_ones_own_publishes():
    producer = mock.MagicMock()
    app.send_task("t.add", (1,), producer=producer, queue="q", priority=3, task_id="i", ignore_result=True)
    (body,), options = producer.publish.call_args
    names = ("exchange", "routing_key", "serializer", "priority", "correlation_id", "retry", "delivery_mode")
    return body, options["headers"]["id"], [options[name] for name in names], shown(options["declare"][0])
