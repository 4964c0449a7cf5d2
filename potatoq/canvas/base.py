"""A signature: one call of a task, as a dict that can travel in a message.

Every pickled signature names `signature` in this module, so neither may move.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from potatoq._state import app_or_default
from potatoq._typing import Generic, R
from potatoq.canvas import limits, stamping
from potatoq.core.send.options import Options, given
from potatoq.core.support import coroutines
from potatoq.core.support.functions import maybe_list
from potatoq.utils import uuid
from potatoq.utils.objects import getitem_property

if TYPE_CHECKING:
    import builtins

    from potatoq._protocols import App, Task
    from potatoq.result import AsyncResult as Result  # in the class, `AsyncResult` is a property
    from potatoq.result import EagerResult

CHUNKS = "celery.chunks"
_MAPS = {"celery.map": "xmap", "celery.starmap": "xstarmap"}
LINKS = ("link", "link_error")
# A task's place in a group or chord. Only the tasks that end a workflow take these.
MEMBERSHIP = ("group_id", "chord", "group_index")
# Once a signature has one of these, a later call cannot move it to another group or drop its stamps.
KEPT_ONCE_SET = frozenset({"group_id", "stamped_headers"})

Args = Sequence[object] | None
Kwargs = Mapping[str, object] | None
Fields = dict[str, Any]  # a signature as it travels in a message
T = TypeVar("T")
Subclass = TypeVar("Subclass", bound="type[Signature]")


class Signature(dict[str, Any], Generic[R]):
    """A task's name with arguments and send options. Arguments given later go in front of these.

    In an annotation, `Signature[int]` is a call of a task that returns an integer.
    """

    TYPES: ClassVar[dict[str, builtins.type[Signature]]] = {}

    _app: App | None = None
    _type: Task | None = None

    task = getitem_property("task")
    args = getitem_property("args")
    kwargs = getitem_property("kwargs")
    options = getitem_property("options")
    subtask_type = getitem_property("subtask_type")
    immutable = getitem_property("immutable", "Whether arguments given later are ignored.")
    id = getitem_property("options.task_id")
    parent_id = getitem_property("options.parent_id")
    root_id = getitem_property("options.root_id")

    def __init__(
        self,
        task: Any = None,
        args: Args = None,
        kwargs: Kwargs = None,
        options: Kwargs = None,
        type: object = None,
        subtask_type: str | None = None,
        immutable: bool = False,
        app: App | None = None,
        **ex: object,
    ) -> None:
        self._app = app
        if isinstance(task, dict):
            super().__init__(task)
            return
        if hasattr(task, "name"):
            self._type, task = task, task.name
        super().__init__(
            task=task,
            args=tuple(args or ()),
            kwargs=kwargs or {},
            options={**options, **ex} if options else ex,
            subtask_type=subtask_type,
            immutable=immutable,
        )

    @classmethod
    def register_type(cls, name: str | None = None) -> Callable[[Subclass], Subclass]:
        """A class decorator: dicts whose `subtask_type` is `name` are rebuilt by that class."""

        def register(subclass: Subclass) -> Subclass:
            cls.TYPES[name or subclass.__name__] = subclass
            return subclass

        return register

    @classmethod
    def from_dict(cls, d: Fields, app: App | None = None) -> Signature:
        if not (kind := d.get("subtask_type")):
            return Signature(d, app=app)
        subclass = cls.TYPES[kind]
        return cls(d, app=app) if subclass is cls else subclass.from_dict(d, app=app)

    @property
    def name(self) -> Any:
        return self["task"]

    @property
    def app(self) -> App:
        return app_or_default(self._app or getattr(self._type, "app", None))

    @app.setter
    def app(self, app: App) -> None:
        self._app = app

    @property
    def type(self) -> Any:
        """The task itself."""
        return self._type or self.app.tasks[self["task"]]

    @type.setter
    def type(self, task: Any) -> None:
        self._type = task

    def _known_task(self) -> Task | None:
        """The task, or None if only the workers have it."""
        return self._type or self.app.tasks.get(self["task"])

    @property
    def AsyncResult(self) -> Any:
        return (self._known_task() or self.app).AsyncResult

    def __call__(self, /, *partial_args: Any, **partial_kwargs: Any) -> Any:
        """Call the task here, as a plain function."""
        args, kwargs = self._arguments(partial_args, partial_kwargs)
        return self.type(*args, **kwargs)

    def call_to_end(self, /, *args: object) -> Any:
        """Call the task here, and wait for it if it is a coroutine function."""
        return coroutines.finished(self(*args))

    def delay(self, /, *partial_args: object, **partial_kwargs: object) -> Result[R]:
        """Send to the workers, with these arguments in front of its own."""
        return self.apply_async(partial_args, partial_kwargs)

    def apply(self, args: Args = None, kwargs: Kwargs = None, **options: Any) -> EagerResult[R]:
        """Run here and now, and return a finished result."""
        if self["task"] == CHUNKS:
            return self._as_chunks().apply(**options)
        result: EagerResult[R] = self.type.apply(
            *self._arguments(args, kwargs), **self._options_with(options)
        )
        return result

    def apply_async(self, args: Args = None, kwargs: Kwargs = None, **options: Any) -> Result[R]:
        """Send to the workers."""
        if self["task"] == CHUNKS:
            return self._as_chunks().apply_async(**options)
        args, kwargs = self._arguments(args, kwargs)
        result: Result[R] = self._send(args, kwargs, self._options_with(options))
        return result

    def _as_chunks(self) -> Signature:
        """Chunks have no `subtask_type`, so a copy of them is a plain signature."""
        return self.TYPES["chunks"].from_dict(self, app=self._app)

    def _send(self, args: object, kwargs: object, options: Options) -> Any:
        if self["task"] in _MAPS:  # which have no `subtask_type` either
            kind: Any = self.TYPES[_MAPS[self["task"]]]
            if result := kind._send_as_calls(self.app, kwargs, options):
                return result
        if (task := self._known_task()) is None:
            result = self.app.send_task(self["task"], args, kwargs, **options)
        else:
            result = task.apply_async(args, kwargs, **options)
        if options.get("chord") or options.get("chain"):
            self.app.backend.chord_deadlines.extend(options)
        return result

    async def adelay(self, /, *partial_args: object, **partial_kwargs: object) -> Result[R]:
        """`delay` that leaves the event loop free."""
        return await self.aapply_async(partial_args, partial_kwargs)

    async def aapply_async(self, args: Args = None, kwargs: Kwargs = None, **options: object) -> Result[R]:
        """`apply_async` that leaves the event loop free."""
        self._app = self.app  # The other thread may have another current app.
        return await coroutines.in_thread(self.apply_async, args, kwargs, **options)

    def __invert__(self) -> R:
        return self.apply_async().get()

    def _arguments(
        self, args: Args, kwargs: Kwargs, force: bool = False
    ) -> tuple[Sequence[object], Mapping[str, object]]:
        own_args, own_kwargs = self.get("args") or (), self.get("kwargs") or {}
        if self.get("immutable") and not force:
            return own_args, own_kwargs
        return (*args, *own_args) if args else own_args, {**own_kwargs, **kwargs} if kwargs else own_kwargs

    def _options_with(self, options: Options) -> Options:
        return overlay(self.get("options") or {}, given(options))

    def clone(self, args: Args = None, kwargs: Kwargs = None, **opts: object) -> Self:
        """A copy, with `args` in front of its own and `kwargs` and `opts` over its own."""
        copy = self._copy(0)
        if args or kwargs:
            copy._add_arguments(args, kwargs)
        if opts:
            copy["options"] = overlay(copy["options"], opts)
        return copy  # type: ignore[return-value]

    partial = clone

    def _add_arguments(self, args: Args, kwargs: Kwargs) -> None:
        self["args"], self["kwargs"] = self._arguments(args, kwargs)

    def _copy(self, depth: int) -> Signature:
        limits.check_nesting(depth)
        options = self.get("options")
        fields = {
            "task": self["task"],
            "args": tuple(self.get("args") or ()),
            "kwargs": self._copy_kwargs(depth + 1),
            "options": {name: self._copy_option(name, depth + 1) for name in options} if options else {},
            "subtask_type": self.get("subtask_type"),
            "immutable": self.get("immutable", False),
        }
        copy = Signature.from_dict(fields, app=self._app)
        copy._type = self._type
        return copy

    def _copy_kwargs(self, depth: int) -> dict[str, object]:
        return dict(self.get("kwargs") or ())

    def _copy_option(self, name: str, depth: int) -> object:
        value = self["options"][name]
        if name in LINKS and value is not None:
            links = [maybe_signature(link, self._app)._copy(depth) for link in as_list(value)]
            return links[0] if isinstance(value, dict) else links
        # `chord` and `chain` are never edited in place, so all the members of a chord can share them.
        return deepcopy(value) if isinstance(value, dict | list) and name not in {"chord", "chain"} else value

    def replace(self, args: Args = None, kwargs: Kwargs = None, options: Kwargs = None) -> Self:
        """A copy in which each part that is given takes the place of the old one."""
        copy = self.clone()
        copy.update(given({"args": args, "kwargs": kwargs, "options": options}))
        return copy

    def set(self, immutable: bool | None = None, **options: object) -> Self:
        """Set options of `apply_async` on this signature, and return it."""
        if immutable is not None:
            self.set_immutable(immutable)
        self.setdefault("options", {}).update(options)
        return self

    def set_immutable(self, immutable: bool) -> None:
        self["immutable"] = immutable

    def freeze(
        self,
        _id: str | None = None,
        group_id: str | None = None,
        chord: object = None,
        root_id: str | None = None,
        parent_id: str | None = None,
        group_index: int | None = None,
    ) -> Any:
        """Fix the task's id now, and return the result it will have. Send a frozen signature only once."""
        options = self.setdefault("options", {})
        if not options.get("task_id"):
            options["task_id"] = _id or uuid()
        if "reply_to" not in options:
            app = self.app
            options["reply_to"] = app.backend.reply_to or app.thread_oid
        self._place(group_id, chord, root_id, parent_id, group_index)
        return self.AsyncResult(options["task_id"])

    def _place(
        self,
        group_id: str | None,
        chord: object,
        root_id: str | None,
        parent_id: str | None,
        index: int | None,
    ) -> None:
        options = self["options"]
        if root_id:
            options["root_id"] = root_id
        if parent_id:
            options["parent_id"] = parent_id
        if group_id and not options.get("group_id"):
            options["group_id"] = group_id
        if chord is not None:
            options["chord"] = chord
        if index is not None:
            options["group_index"] = index

    def _last(self) -> Signature:
        """The task or group whose result is the result of the whole."""
        return self

    def _set_result_id(self, task_id: str) -> None:
        """Give the last task this id, even if it is frozen with another."""
        self["options"]["task_id"] = task_id

    def _adopt(self, options: Options) -> None:
        """Take the options of the workflow around this. They override its own, but links add up."""
        own = self.setdefault("options", {})
        kept = (*LINKS, *(own.get("stamped_headers") or ()))
        own.update(overlay(own, {name: value for name, value in given(options).items() if name not in kept}))
        for callback in as_list(options.get("link")):
            self._adopt_link(callback)
        for errback in as_list(options.get("link_error")):
            self.append_to_list_option("link_error", errback)

    def _adopt_link(self, callback: object) -> None:
        self.append_to_list_option("link", callback)

    def _count_ends(self) -> int:
        """How many tasks report to a chord that waits for this."""
        return 1

    def _count_tasks(self) -> int:
        return 1

    def append_to_list_option(self, key: str, value: T) -> T:
        options = self.setdefault("options", {})
        items = options[key] = as_list(options.get(key))
        if value not in items:
            items.append(value)
        return value

    def extend_list_option(self, key: str, value: object) -> None:
        options = self.setdefault("options", {})
        options[key] = as_list(options.get(key)) + as_list(value)

    def link(self, callback: object) -> Any:
        """Send `callback` with the result on success. Returns `callback`."""
        return self.append_to_list_option("link", callback)

    def link_error(self, errback: object) -> Any:
        """Call `errback` on failure. Returns `errback`."""
        return self.append_to_list_option("link_error", errback)

    def on_error(self, errback: object) -> Self:
        """Like `link_error`, but returns this signature, so that calls can be chained."""
        self.link_error(errback)
        return self

    def flatten_links(self) -> list[Signature]:
        """This signature, its callbacks, theirs and so on."""
        links = as_signatures(as_list(self["options"].get("link")), self._app)
        return [self, *(each for link in links for each in link.flatten_links())]

    def stamp(
        self, visitor: stamping.StampingVisitor | None = None, append_stamps: bool = False, **headers: object
    ) -> Self:
        """Label this task and its links with `headers` and with what `visitor` chooses."""
        self.stamp_links(visitor, append_stamps, **headers)
        stamps = stamping.ask(visitor, "on_signature", self, headers, append_stamps)
        options = self["options"]
        earlier = {name: options[name] for name in options.get("stamped_headers") or () if name in options}
        options.update(stamping.combine(stamps, earlier, append_stamps))
        return self

    def stamp_links(
        self, visitor: stamping.StampingVisitor | None, append_stamps: bool = False, **headers: object
    ) -> None:
        for name, hook in zip(LINKS, ("on_callback", "on_errback"), strict=True):
            if links := as_signatures(as_list(self["options"].get(name)), self._app):
                self["options"][name] = links
            for link in links:
                link.stamp(
                    visitor, append_stamps, **stamping.ask(visitor, hook, link, headers, append_stamps)
                )

    def __or__(self, other: object) -> Any:
        """`other` runs after this, with its result."""
        from potatoq.canvas.chains import pipe

        if not isinstance(other, dict) or "task" not in other:
            return NotImplemented
        return pipe(self, maybe_signature(other, self._app))

    if TYPE_CHECKING:  # or else mypy takes the `|` of two signatures for that of two dicts

        def __ror__(self, other: object) -> Any: ...

    def __ior__(self, other: object) -> Any:
        return self | other

    def reprcall(self, /, *args: object, **kwargs: object) -> str:
        positional, named = self._arguments(args, kwargs, force=True)
        shown = [*map(repr, positional), *(f"{name}={value!r}" for name, value in named.items())]
        return f"{self['task']}({', '.join(shown)})"

    def __repr__(self) -> str:
        return self.reprcall()

    def __json__(self) -> Fields:
        return dict(self)

    def __reduce__(self) -> tuple[object, ...]:
        return signature, (dict(self),)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        copy = dict.__new__(self.__class__)
        vars(copy).update(vars(self))
        copy.update(deepcopy(dict(self), memo))
        return copy


def signature(varies: Any, *args: Any, **kwargs: Any) -> Any:
    """A signature from a task, a task's name, a dict or another signature."""
    if isinstance(varies, Signature):
        return varies.clone()
    if isinstance(varies, dict):
        return Signature.from_dict(varies, app=kwargs.get("app"))
    return Signature(varies, *args, **kwargs)


def maybe_signature(d: object, app: App | None = None, clone: bool = False) -> Any:
    """Make a signature of a dict. Anything else passes through."""
    if isinstance(d, Signature):
        d = d.clone() if clone else d
        if d._app is None:
            d._app = app
    elif isinstance(d, dict):
        d = Signature.from_dict(d, app=app)
    return d


def as_signatures(items: Iterable[object], app: App | None) -> list[Signature]:
    signatures = [maybe_signature(item, app) for item in limits.bounded(items)]
    for each in signatures:
        if not isinstance(each, Signature):
            raise TypeError(f"A workflow is made of signatures, such as task.s(...), but got {each!r}.")
    return signatures


def overlay(own: Options, call: Options) -> Options:
    """The options of a call over a signature's own."""
    merged = {**own, **call}
    for name in KEPT_ONCE_SET:
        if own.get(name) is not None:
            merged[name] = own[name]
    return merged


def take(options: Options, *names: str) -> Options:
    """Remove `names` from `options`, and return those that had a value."""
    return given({name: options.pop(name, None) for name in names})


def as_list(links: object) -> list[Any]:
    """A link option holds None, one signature or several."""
    return [] if links is None else list(maybe_list(links))
