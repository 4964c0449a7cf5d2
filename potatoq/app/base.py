"""The app: Celery's API, over parts that each do one job."""

from __future__ import annotations

import os
import sys
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, Unpack, cast

from potatoq import _state, canvas
from potatoq._typing import Generic, TaskClass
from potatoq.app._catalog import Packages, TaskCatalog
from potatoq.app._connections import CELERY_BROKER_URL, Connections, broker_config, configured_url
from potatoq.app._declaring import (
    Function,
    Options,
    declares_periodic_tasks,
    declares_tasks,
    decorator_for,
    task_name,
)
from potatoq.app._periodic import PeriodicDeclarations
from potatoq.app._sending import new_publisher
from potatoq.app.annotations import prepare
from potatoq.app.registry import TaskRegistry
from potatoq.app.settings import Settings
from potatoq.app.utils import appstr, bugreport
from potatoq.core.support import coroutines
from potatoq.core.support.functions import is_stock, stock
from potatoq.exceptions import AlwaysEagerIgnored, ImproperlyConfigured
from potatoq.fixups._django_database import resolved
from potatoq.loaders import get_loader_cls
from potatoq.utils import cached_property, uuid
from potatoq.utils.dispatch import Signal
from potatoq.utils.functional import head_from_fun
from potatoq.utils.imports import gen_task_name, symbol_by_name

if TYPE_CHECKING:
    from kombu import Connection, Producer
    from kombu.connection import ConnectionPool
    from kombu.pools import ProducerPool

    from potatoq.app._keywords import SettingKeywords
    from potatoq.app.task import Task as AnyTask  # in the class, `Task` and `AsyncResult` are attributes
    from potatoq.core.flow.policy import Policy
    from potatoq.core.scheduler.api import Schedules
    from potatoq.core.scheduler.entries.options import Options as ScheduleKeywords
    from potatoq.core.storage.ports import Broker, BrokerConfig
    from potatoq.core.support.lifespans import Lifespan, Lifespans, Opener
    from potatoq.monitor.api import Monitor
    from potatoq.result import AsyncResult as Result

T = TypeVar("T")

# A class or function, or the dotted name of one.
Symbol = str | Callable[..., object]

_DJANGO_FIXUP = "potatoq.fixups.django:fixup"
_PICKLED = {f"{part}_cls" for part in ("loader", "amqp", "events", "log", "control", "task")}
_PICKLED |= {"_embedded_url", "_given_backend", "strict_typing"}

_apps: weakref.WeakSet[Celery] = weakref.WeakSet()


class PendingConfiguration:
    """pytest-celery asks whether `conf.changes` is one of these. Here it never is."""


class Celery(Generic[TaskClass]):
    """An application, with Celery's defaults: RabbitMQ on this machine, and no result store.

    `main` is the name of the project's module. `broker` and `backend` are the URLs of the broker and the
    result store, and `include` lists modules that a worker imports. Other keywords are settings, which
    `app.conf` holds.
    """

    SYSTEM = os.uname().sysname
    IS_macOS = sys.platform == "darwin"
    IS_WINDOWS = False
    _assigned_zone: tzinfo | None = None

    builtin_fixups: Iterable[Symbol] = frozenset({_DJANGO_FIXUP})
    amqp_cls: Symbol = "potatoq.app.amqp:AMQP"
    control_cls: Symbol = "potatoq.app.control:Control"
    events_cls: Symbol = "potatoq.events:Events"
    loader_cls: Symbol | None = None
    log_cls: Symbol = "potatoq.app.log:Logging"
    registry_cls: Symbol = TaskRegistry
    task_cls: Symbol = "potatoq.app.task:Task"
    _own_defaults: ClassVar[Mapping[str, object]] = {}

    def __init__(
        self,
        main: str | None = None,
        loader: Symbol | None = None,
        backend: Symbol | None = None,
        amqp: Symbol | None = None,
        events: Symbol | None = None,
        log: Symbol | None = None,
        control: Symbol | None = None,
        set_as_current: bool = True,
        tasks: Mapping[str, AnyTask] | None = None,
        broker: str | Iterable[str] | None = None,
        include: Iterable[str] | None = None,
        changes: Mapping[str, object] | None = None,
        config_source: object = None,
        fixups: Iterable[Symbol] | None = None,
        task_cls: Symbol | None = None,
        autofinalize: bool = True,
        namespace: str | None = None,
        strict_typing: bool = True,
        config_source_silent: bool = False,
        **settings: Unpack[SettingKeywords],
    ) -> None:
        self.main, self.namespace = main, namespace
        self.set_as_current = set_as_current
        self.strict_typing, self.autofinalize = strict_typing, autofinalize
        self.steps: defaultdict[str, set[Any]] = defaultdict(set)
        self.user_options: defaultdict[str, set[Any]] = defaultdict(set)
        self._custom_task_cls_used = task_cls is not None or self.task_cls != Celery.task_cls
        classes = {"loader": loader, "amqp": amqp, "events": events, "log": log, "control": control}
        vars(self).update({f"{part}_cls": cls for part, cls in (classes | {"task": task_cls}).items() if cls})
        self._config_source = config_source
        self._given_backend: Symbol | None = None if isinstance(backend, str) else backend
        self._thread = threading.local()

        if not hasattr(self, "on_configure"):  # a subclass may make it a method
            self.on_configure: Any = Signal(name="app.on_configure")
        self.on_after_configure = Signal(name="app.on_after_configure")
        self.on_after_finalize = Signal(name="app.on_after_finalize")
        self.on_after_fork = Signal(name="app.on_after_fork")
        self.handler_errors: list[Exception] = []

        self.conf = conf = Settings(self._own_defaults, self._after_configure)
        conf.set_source(config_source, namespace=namespace, silent=config_source_silent)
        conf.add_defaults(self._before_configure)
        backend_url = isinstance(backend, str) and backend
        given = {"broker_url": broker, "include": include, "result_backend": backend_url}
        conf.changes.update({name: value for name, value in given.items() if value}, **settings)
        conf.changes.update(changes or {})

        is_registry = isinstance(tasks, TaskRegistry)
        registry: Any = tasks if is_registry else symbol_by_name(self.registry_cls)(tasks or {})
        self._catalog = TaskCatalog(self, registry)
        self._connections = Connections(self.broker_url)
        self._periodic = PeriodicDeclarations(self)
        self.publisher = new_publisher(self)

        _apps.add(self)
        if set_as_current:
            self.set_current()
        self.fixups = set(self.builtin_fixups) if fixups is None else fixups
        # Without Django's settings its fixup would do nothing, so it is not even imported.
        skipped = None if fixups or os.environ.get("DJANGO_SETTINGS_MODULE") else _DJANGO_FIXUP
        made = (symbol_by_name(fixup)(self) for fixup in self.fixups if fixup != skipped)
        self._fixups: list[Any] = []
        self._fixups += filter(None, made)
        if "potatoq.compat" in sys.modules:  # or else the alias cannot be on
            symbol_by_name("potatoq.compat:attach_agents")()
        self.on_init()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {appstr(self)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        """The copy has the same settings, and the tasks that are shared."""
        named = isinstance(self._config_source, str)
        made_with = {
            "changes": dict(self.conf.changes) if named else self.conf.without_defaults(),
            "config_source": self._config_source if named else None,
            "namespace": self.namespace,
        }
        kept = {name: value for name, value in vars(self).items() if name in _PICKLED}
        return _restore_app, (type(self), self.main, made_with), kept

    def on_init(self) -> None:
        """Called at the end of `__init__`."""

    def close(self) -> None:
        """Close the app's connections, as leaving a `with app:` block does."""
        self.disconnect()

    def set_current(self) -> None:
        """Make this the app that `current_app` gives in this thread."""
        _state.set_current_app(self)

    def set_default(self) -> None:
        """Make this the app that `current_app` gives in threads that have set none."""
        _state.set_default_app(self)

    def _announce(self, signal: Signal, **arguments: object) -> None:
        """Keeps the handlers' errors. They declare periodic entries, so one must not fail unnoticed."""
        for _, response in signal.send(self, **arguments):
            if isinstance(response, Exception):
                self.handler_errors.append(response)

    # Settings

    @property
    def configured(self) -> bool:
        return self.conf.loaded

    def config_from_object(
        self, obj: object, silent: bool = False, force: bool = False, namespace: str | None = None
    ) -> Settings | None:
        """Take settings from an object, a mapping or the dotted name of one, when they are first read.

        If they are read at once, they are returned.
        """
        self._config_source, self.namespace = obj, namespace or self.namespace
        self.conf.set_source(obj, namespace=self.namespace, silent=silent)
        if not (force or self.configured):
            return None
        self.conf.reload()
        return self.conf

    def config_from_envvar(self, variable_name: str, silent: bool = False, force: bool = False) -> bool:
        """Take settings from the module that an environment variable names.

        Raises ImproperlyConfigured if the variable is not set, unless `silent` is true.
        """
        if module := os.environ.get(variable_name):
            self.config_from_object(module, silent=silent, force=force)
        elif not silent:
            raise ImproperlyConfigured(
                f"The environment variable {variable_name!r} is not set. It should name a settings module."
            )
        return bool(module)

    def config_from_cmdline(self, argv: Iterable[str], namespace: str = "celery") -> None:
        """Set settings from words such as `worker.concurrency=4`."""
        self.conf.update(self.loader.cmdline_config_parser(argv, namespace))

    @stock
    def prepare_config(self, c: Any) -> object:
        """Override to change the settings as they are loaded."""
        return c

    def add_defaults(self, fun: Mapping[str, object] | Callable[[], Mapping[str, object]]) -> None:
        """Add a mapping of settings, or a function that returns one. Values set on `conf` win over these."""
        self.conf.add_defaults(fun)

    def either(self, default_key: str, *defaults: object) -> Any:
        """The first of `defaults` that is not None, or else the setting."""
        return next((value for value in defaults if value is not None), self.conf.get(default_key))

    def _before_configure(self) -> Mapping[str, object]:
        """Returns the settings that the loader and `prepare_config` supply."""
        if isinstance(self.on_configure, Signal):
            self._announce(self.on_configure)
        else:
            self.on_configure()
        if self._config_source is not None:
            if is_stock(self.prepare_config):
                return {}
            self.loader.config_from_object(self._config_source, silent=True)
        source = self.prepare_config(self.loader.conf) or {}
        return source if isinstance(source, Mapping) else {key: getattr(source, key) for key in dir(source)}

    def _after_configure(self, conf: Settings) -> None:
        conf.get("imports")  # any read runs `_before_configure`, which must come first
        self._announce(self.on_after_configure, source=conf)

    @property
    def timezone(self) -> tzinfo:
        """The zone that was assigned here, or else the one in the settings."""
        from potatoq.utils.time import timezone

        conf = self.conf
        if self._assigned_zone is not None:
            return self._assigned_zone
        if conf.timezone or conf.enable_utc:
            return timezone.get_timezone(conf.timezone or "UTC")
        return timezone.local

    @timezone.setter
    def timezone(self, zone: tzinfo | str | None) -> None:
        from potatoq.utils.time import timezone

        self._assigned_zone = timezone.get_timezone(zone or timezone.local)

    @timezone.deleter
    def timezone(self) -> None:
        self._assigned_zone = None

    def uses_utc_timezone(self) -> bool:
        from potatoq.utils.time import timezone

        return self.timezone == timezone.utc

    def now(self) -> datetime:
        """The current time, in the app's time zone."""
        return datetime.now(UTC).astimezone(self.timezone)

    # Tasks

    @property
    def tasks(self) -> TaskRegistry:
        """Every task by its name. Reading this finalizes the app."""
        if not (catalog := self._catalog).complete:
            self.finalize(auto=True)
        return catalog.registry

    @property
    def _tasks(self) -> TaskRegistry:
        """Celery's name for the registry as it stands. Add-ons read it."""
        return self._catalog.registry

    @property
    def finalized(self) -> bool:
        return self._catalog.finalized

    @finalized.setter
    def finalized(self, value: bool) -> None:
        self._catalog.finalized = self._catalog.complete = value

    @declares_tasks
    def task(self, /, *args: object, **options: object) -> object:
        """Make a function a task. Options become attributes of the task."""
        return decorator_for(args, options, self._declare_task)

    def _declare_task(self, function: Function, options: Options) -> AnyTask:
        options = dict(options)
        lazy = options.pop("lazy", True)
        self._catalog.check_flow(function, options)
        if (schedules := options.pop("schedules", None)) is not None:
            name = task_name(self, function, options)
            self._periodic.add_task_schedules(name, schedules, function, options)
        if options.pop("shared", True):

            @_state.connect_on_app_finalize
            def share(other: Celery) -> None:
                if other is not self and other._catalog.may_borrow(function, options):
                    other._declare_task(function, options | {"shared": False})

        return self._catalog.declare(function, options, lazy)

    def register_task(self, task: AnyTask | type[AnyTask], **options: object) -> AnyTask:
        """Add an instance of a Task subclass, or the class itself."""
        task = task() if isinstance(task, type) else task
        if not task.name:
            task.name = self.gen_task_name(type(task).__name__, type(task).__module__)
        self._catalog.register(task, options)
        return task

    def type_checker(self, fun: Function, bound: bool = False) -> Function:
        return staticmethod(head_from_fun(fun, bound=bound))

    def gen_task_name(self, name: str, module: str | None) -> str:
        """The name of a task that is given none. Override it to name tasks in another way."""
        return gen_task_name(self, name, module)

    def finalize(self, auto: bool = False) -> None:
        """Build every task declared so far. Later ones are built as they are declared."""
        if self._catalog.finalize(allowed=self.autofinalize or not auto):
            self.conf.finalize()
            self._announce(self.on_after_finalize)

    def autodiscover_tasks(
        self, packages: Packages = None, related_name: str | None = "tasks", force: bool = False
    ) -> None:
        """Import each package's `tasks` module when a worker starts, or now with `force`.

        With no packages, Django's installed apps are searched.
        """
        self._catalog.add_search(packages, related_name)
        if force:
            self.discover_tasks()

    def discover_tasks(self) -> None:
        """Make the searches that `autodiscover_tasks` put off."""

        def installed() -> list[str]:
            return [name for fixup in self._fixups for name in fixup.autodiscover_tasks()]

        for packages, related_name in self._catalog.searches(installed):
            self.loader.autodiscover_tasks(packages, related_name)

    def load(self) -> None:
        """Import the task modules, then finalize, as a worker does before it reads the schedule."""
        self.loader.import_default_modules()
        self.finalize()

    @property
    def current_task(self) -> AnyTask | None:
        """The task that is running here, or None."""
        return cast("AnyTask | None", _state.get_current_task())

    @property
    def current_worker_task(self) -> AnyTask | None:
        return cast("AnyTask | None", _state.get_current_worker_task())

    def lifespan(self, function: Opener[T]) -> Lifespan[T]:
        """Declare something that `async def` tasks share, such as an HTTP client or a database engine.

        The function opens it, yields it, and closes it. That happens on each event loop that runs tasks:
        before its first task, and as the worker stops. A task reads it from the `value` of what is returned.
        """
        from potatoq.core.support.lifespans import Lifespan

        self.lifespans.declared.append(lifespan := Lifespan(function))
        return lifespan

    @cached_property
    def lifespans(self) -> Lifespans:
        """Opens the lifespans outside a worker: `async with app.lifespans():`, or as FastAPI's `lifespan`."""
        from potatoq.core.support.lifespans import Lifespans

        return Lifespans()

    # Periodic entries

    def add_periodic_task(
        self,
        schedule: object,
        sig: object,
        args: Iterable[object] = (),
        kwargs: Iterable[object] = (),
        name: str | None = None,
        **opts: object,
    ) -> str:
        """Add a signature or a task to `beat_schedule`, and return the entry's name."""
        return self._periodic.add_periodic_task(schedule, sig, args, kwargs, name, opts)

    @declares_periodic_tasks
    def periodic(self, name: str | None = None, /, **options: object) -> Callable[[Function], AnyTask]:
        """Register a task and an entry under one name. Takes the options of both."""
        return self._periodic.periodic(name, options)

    def add_schedule(
        self, name: str | AnyTask, *, slug: str | None = None, **options: Unpack[ScheduleKeywords]
    ) -> None:
        """Run a registered task periodically. The entry has the task's name, or `task:slug` with a `slug`.

        Call it as the app is imported, so that workers see it. Later, use `app.schedules.put`.
        """
        self.add_schedules([{"name": name, **({} if slug is None else {"slug": slug}), **options}])

    def add_schedules(self, rows: Iterable[Mapping[str, object]]) -> None:
        """`add_schedule` for each row, or for none if any is invalid."""
        self._periodic.add_schedules(rows)

    def load_schedules(self, path: str | os.PathLike[str]) -> None:
        """Declare all the entries of a YAML, TOML or JSON file, or none if any is invalid."""
        self._periodic.load_schedules(path)

    @cached_property
    def schedules(self) -> Schedules[Result]:
        """Look at periodic entries, and change them while workers run."""
        from potatoq.beat._project import AppProject
        from potatoq.core.scheduler.api import Schedules

        return Schedules(AppProject(self, self._periodic), lambda task_id: self.AsyncResult(task_id))

    # Sending

    @stock
    def send_task(
        self,
        name: str,
        args: Any = None,
        kwargs: Any = None,
        countdown: float | None = None,
        eta: datetime | None = None,
        task_id: str | None = None,
        *,
        task_type: AnyTask | None = None,
        **options: object,
    ) -> Result:
        """Send a call by name. Takes the options of `apply_async`."""
        if countdown is not None or eta or task_id:
            options.update(countdown=countdown, eta=eta, task_id=task_id)
        if task_type is None:
            if self.conf.task_always_eager:
                warnings.warn(
                    "task_always_eager has no effect on send_task", AlwaysEagerIgnored, stacklevel=2
                )
            if (known := self._catalog.registry.get(name)) is not None:
                options = {"serializer": known.serializer} | known._send_options | options
        result: Result = self.publisher.send(name, args or (), kwargs or {}, task_type, options)
        return result

    def _policy_of(self, name: str) -> Policy | None:
        """The flow rules of a task that is sent by name, if it is known here."""
        task = self._catalog.registry.get(name)
        return task._policy if task else None

    async def asend_task(self, name: str, *args: object, **options: object) -> Result:
        """`send_task` that leaves the event loop free."""
        return await coroutines.in_thread(self.send_task, name, *args, **options)

    def bulk(self) -> AbstractContextManager[None]:
        """Calls sent inside this block share round trips. The broker has them all once it ends."""
        return self.publisher.outbox.in_bulk()

    def signature(self, *args: object, **kwargs: object) -> canvas.Signature:
        """A signature that belongs to this app, made from a task, a task's name or a dict."""
        made: canvas.Signature = canvas.signature(*args, **kwargs | {"app": self})
        return made

    def select_queues(self, queues: str | Iterable[str] | None = None) -> None:
        self.publisher.queues.select(queues)

    @cached_property
    def oid(self) -> str:
        return uuid()

    @property
    def thread_oid(self) -> str:
        ids: dict[str, str] = vars(self._thread)
        return ids.get("oid") or ids.setdefault("oid", uuid())

    # The broker and the result store

    def _default_broker_url(self) -> str:
        return CELERY_BROKER_URL

    def _default_result_backend(self) -> str | None:
        return None

    def broker_url(self, write: bool = False) -> str:
        """With its password. Failover URLs are joined by `;`."""
        if stand_in_url := self._connections.stand_in_url:
            return stand_in_url()
        return resolved(self, configured_url(self.conf, write, self._default_broker_url()))

    @property
    def is_diverted(self) -> bool:
        """Whether a test has put other servers in the place of those in the settings."""
        return self._connections.stand_in_url is not None

    @property
    def has_chosen_broker(self) -> bool:
        conf = self.conf
        return bool(conf.broker_write_url or conf.broker_transport) or self.broker_url() != CELERY_BROKER_URL

    @property
    def broker(self) -> Broker:
        return self.conf.derive(self._connections.read_broker)

    @property
    def write_broker(self) -> Broker:
        return self.conf.derive(self._connections.write_broker)

    def broker_config(self, url: str, options: Mapping[str, object] | None = None) -> BrokerConfig:
        return broker_config(self.conf, url, options)

    def broker_at(self, url: str, options: Mapping[str, object] | None = None) -> Broker:
        return self._connections.broker(self.broker_config(url, options))

    def broker_of(self, connection: Connection) -> Broker:
        """The broker that a kombu Connection points at."""
        from potatoq.app import _kombu

        return _kombu.broker_of(connection, self.broker_at)

    @property
    def backend_cls(self) -> Any:
        """A URL, an alias, a class, or the dotted name of one. None if results are off."""
        chosen = self._given_backend or self.conf.result_backend or self._default_result_backend()
        return resolved(self, chosen, in_memory="cache+memory://")

    @backend_cls.setter
    def backend_cls(self, backend: Symbol | None) -> None:
        self._given_backend = backend

    @property
    def backend(self) -> Any:
        """The result store, which is opened on first use."""
        connections = self._connections
        if connections.backend is None:
            from potatoq.app.backends import open_backend

            connections.backend = open_backend(self)
        return connections.backend

    @backend.setter
    def backend(self, backend: object) -> None:
        self._connections.backend = backend

    @backend.deleter
    def backend(self) -> None:
        self._connections.backend = None

    # Celery's name for the result store as it stands. Projects set it to None to have it opened again.
    _backend = property(lambda self: self._connections.backend, backend.fset)  # type: ignore[attr-defined]

    def disconnect(self) -> None:
        """Drop every connection. The next use opens new ones."""
        self._connections.close()

    # kombu's connections, for projects that talk to the broker themselves

    def connection_for_read(self, url: str | None = None, **options: object) -> Connection:
        """A kombu connection to the broker that workers take tasks from."""
        from potatoq.app import _kombu

        return _kombu.connect(self.conf, url or self.broker_url(), options, self.broker_at)

    def connection_for_write(self, url: str | None = None, **options: object) -> Connection:
        """A kombu connection to the broker that tasks are sent to."""
        from potatoq.app import _kombu

        return _kombu.connect(self.conf, url or self.broker_url(write=True), options, self.broker_at)

    def connection(self, hostname: str | None = None, *later: object, **options: object) -> Connection:
        names = ("userid", "password", "virtual_host", "port", "ssl", "connect_timeout", "transport")
        by_position = dict(zip(names[: len(later)], later, strict=True))
        return self.connection_for_write(hostname, **by_position, **options)

    def connection_or_acquire(
        self, connection: Connection | None = None, *_: object, **__: object
    ) -> AbstractContextManager[Connection]:
        return nullcontext(connection) if connection else self.connection_for_write()

    @contextmanager
    def producer_or_acquire(
        self, producer: Producer | None = None, timeout: float | None = None
    ) -> Iterator[Producer]:
        if producer:
            yield producer
        else:
            timeout = self.conf.broker_pool_acquire_timeout if timeout is None else timeout
            with self.producer_pool.acquire(block=True, timeout=timeout) as acquired:
                yield acquired

    broker_connection = connection
    default_connection = connection_or_acquire
    default_producer = producer_or_acquire

    @property
    def pool(self) -> ConnectionPool:
        return self.amqp.connection_pool

    @property
    def producer_pool(self) -> ProducerPool:
        return self.amqp.producer_pool

    # Celery's replaceable parts, each made on first use. A project may assign its own.

    def subclass_with_self(
        self, Class: Symbol, name: str | None = None, attribute: str = "app", **kw: object
    ) -> Any:
        cls = symbol_by_name(Class)
        members = {attribute: self, "__module__": cls.__module__, "__doc__": cls.__doc__}
        return type(name or cls.__name__, (cls,), members | kw)

    def create_task_cls(self) -> Any:
        return self.subclass_with_self(self.task_cls, "Task", "_app", abstract=True, __bound__=False)

    Task: Any = cached_property(lambda self: self.create_task_cls())
    AsyncResult: Any = cached_property(lambda self: self.subclass_with_self("potatoq.result:AsyncResult"))
    GroupResult: Any = cached_property(lambda self: self.subclass_with_self("potatoq.result:GroupResult"))
    ResultSet: Any = cached_property(lambda self: self.subclass_with_self("potatoq.result:ResultSet"))
    Worker: Any = cached_property(lambda self: self.subclass_with_self("potatoq.apps.worker:Worker"))
    WorkController: Any = cached_property(
        lambda self: self.subclass_with_self("potatoq.worker:WorkController")
    )
    Beat: Any = cached_property(lambda self: self.subclass_with_self("potatoq.apps.beat:Beat"))
    clock: Any = cached_property(lambda self: self.events.clock)
    amqp: Any = cached_property(lambda self: symbol_by_name(self.amqp_cls)(app=self))
    control: Any = cached_property(lambda self: symbol_by_name(self.control_cls)(app=self))
    """Sends commands to workers, and asks them questions."""
    events: Any = cached_property(lambda self: symbol_by_name(self.events_cls)(app=self))
    """Reads the events that workers send."""
    log: Any = cached_property(lambda self: symbol_by_name(self.log_cls)(app=self))

    @cached_property
    def loader(self) -> Any:
        return get_loader_cls(self.loader_cls or os.environ.get("CELERY_LOADER") or "app")(app=self)

    @cached_property
    def annotations(self) -> Sequence[object]:
        return prepare(self.conf.task_annotations)

    # Commands

    @cached_property
    def monitor(self) -> Monitor:
        """Queues, workers, health, task history and dead letters."""
        from potatoq.monitor.api import Monitor

        return Monitor(self)

    def start(self, argv: Sequence[object] | None = None) -> int:
        """Run the `potatoq` command on this app, and return its exit status."""
        words = None if argv is None else [str(word) for word in argv]  # Airflow passes a number
        status: int = symbol_by_name("potatoq.cli.main:run")(words, self)
        return status

    def worker_main(self, argv: Sequence[object] | None = None) -> None:
        """Run a worker in this process. `argv` is a command line, such as `["worker", "-l", "info"]`."""
        if argv is not None and "worker" not in argv:
            raise ValueError(
                "The worker sub-command must be specified in argv.\nUse app.start() for other commands."
            )
        self.start(argv)

    def bugreport(self) -> str:
        """Versions and settings as text, with secrets masked."""
        return bugreport(self)

    def setup_security(
        self,
        allowed_serializers: Iterable[str] | None = None,
        key: str | os.PathLike[str] | None = None,
        key_password: str | bytes | None = None,
        cert: str | os.PathLike[str] | None = None,
        store: str | os.PathLike[str] | None = None,
        digest: str | None = "sha256",
        serializer: str = "json",
    ) -> None:
        """Turn on message signing, for the whole process."""
        from potatoq.security import setup_security

        setup_security(allowed_serializers, key, key_password, cert, store, digest, serializer, self)


App = Celery


def _restore_app(cls: type[Celery], main: str | None, made_with: dict[str, Any]) -> Celery:
    return cls(main, set_as_current=False, **made_with)


def _after_fork() -> None:
    for app in list(_apps):
        app._thread = threading.local()
        vars(app).pop("oid", None)
        app.publisher.forget_settings()
        if "amqp" in vars(app):
            app.amqp.drop_pools()  # they hold the parent's sockets
        app.on_after_fork.send(app)


os.register_at_fork(after_in_child=_after_fork)
