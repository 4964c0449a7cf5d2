"""One task over many items, in one message or a few."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from potatoq.canvas import chords, groups, limits, ruled_maps
from potatoq.canvas.base import (
    CHUNKS,
    LINKS,
    MEMBERSHIP,
    Args,
    Fields,
    Kwargs,
    Signature,
    maybe_signature,
    take,
)
from potatoq.core.send.options import Options, given
from potatoq.utils import functional
from potatoq.utils.text import truncate

if TYPE_CHECKING:
    from potatoq._protocols import App


def task_name_from(task: object) -> Any:
    return getattr(task, "name", task)


class _OverItems(Signature):
    _task_name: ClassVar[str]

    def __init__(self, task: object, it: Iterable[object], extra: Kwargs = None, /, **options: Any) -> None:
        options.setdefault("app", getattr(task, "_app", None))
        kwargs = {"task": task, "it": functional.regen(it), **(extra or {})}
        super().__init__(self._task_name, (), kwargs, **{"immutable": True, **options})

    @classmethod
    def from_dict(cls, d: Fields, app: App | None = None) -> Signature:
        make: Callable[..., Signature] = cls
        return make(**d["kwargs"], app=app).set(**d["options"])

    def _copy_kwargs(self, depth: int) -> dict[str, object]:
        return {**self.kwargs, "it": limits.bounded(self.kwargs["it"])}


class _basemap(_OverItems):
    _item_repr: ClassVar[str]

    def __init__(self, task: object, it: Iterable[object], **options: object) -> None:
        super().__init__(task, it, **options)

    def apply_async(self, args: Args = None, kwargs: Kwargs = None, **options: object) -> Any:
        """Send one message, routed as the mapped task would be. Under flow rules, each item is a call."""
        options.setdefault("route_name", task_name_from(maybe_signature(self.kwargs["task"])))
        return self._send((), self._copy_kwargs(0), self._options_with(options))

    @classmethod
    def _send_as_calls(cls, app: App, kwargs: Kwargs, options: Options) -> Any:
        """Sent from here and not by a worker, the calls keep their order among this sender's others."""
        kwargs = kwargs or {}
        task = app.tasks.get(task_name_from(maybe_signature(kwargs.get("task"))))
        if not (task and task._policy) or app.conf.task_always_eager:
            return None
        try:
            calls = ruled_maps.checked(task, cls.calls_for(kwargs.get("it")))
        except TypeError:  # the map is to fail with it, as any other would
            return None
        return ruled_maps.send(task, calls, {"route_name": task.name} | options) if calls else None

    @staticmethod
    def calls_for(items: Any) -> ruled_maps.Calls:
        """The arguments of each item's call."""
        return [tuple(item) for item in items]

    def __repr__(self) -> str:
        name = task_name_from(maybe_signature(self.kwargs["task"]))
        return f"[{name}({self._item_repr}) for x in {truncate(repr(self.kwargs['it']), 100)}]"


@Signature.register_type()
class xmap(_basemap):
    """`[task(x) for x in it]`, run as one task."""

    _task_name = "celery.map"
    _item_repr = "x"

    @staticmethod
    def calls_for(items: Any) -> ruled_maps.Calls:
        return [(item,) for item in items]


@Signature.register_type()
class xstarmap(_basemap):
    """`[task(*x) for x in it]`, run as one task."""

    _task_name = "celery.starmap"
    _item_repr = "*x"


@Signature.register_type()
class chunks(_OverItems):
    """A group of starmaps over `n` items each."""

    if TYPE_CHECKING:  # the result is that of a group

        def delay(self, /, *partial_args: object, **partial_kwargs: object) -> Any: ...

        async def adelay(self, /, *partial_args: object, **partial_kwargs: object) -> Any: ...

    _task_name = CHUNKS

    def __init__(self, task: object, it: Iterable[object], n: int, **options: object) -> None:
        if n < 1:
            raise ValueError(f"A chunk holds at least 1 item, but n is {n!r}.")
        super().__init__(task, it, {"n": n}, **options)

    def __call__(self, /, *args: object, **options: Any) -> Any:
        return self.apply_async(**options)

    def apply_async(self, args: Args = None, kwargs: Kwargs = None, **options: object) -> Any:
        return self._as_workflow(options).apply_async()

    def apply(self, args: Args = None, kwargs: Kwargs = None, **options: object) -> Any:
        return self._as_workflow(options).apply()

    def _as_workflow(self, options: Options) -> Signature:
        """A group, or a chord where the chunks must end as one task does, with one result."""
        options = given(self._options_with(options))
        is_followed = any(options.get(name) for name in ("link", "chain", "chord"))
        is_frozen = "reply_to" in options
        if not (is_followed or (is_frozen and chords.are_allowed(self.app))):
            return self.group().set(**options)
        ending = take(options, "task_id", "chain", *LINKS, *MEMBERSHIP)
        body = Signature("celery.accumulate", kwargs={"index": 0}, options=ending, app=self._app)
        return chords.chord(self.group(), body, app=self._app).set(**options)

    def group(self) -> groups.group:
        parts = limits.bounded(functional.chunks(self.kwargs["it"], self.kwargs["n"]))
        return groups.group(
            [xstarmap(self.kwargs["task"], part, app=self._app) for part in parts], app=self._app
        )

    @classmethod
    def apply_chunks(cls, task: object, it: Iterable[object], n: int, app: App | None = None) -> Any:
        return cls(task, it, n, app=app)()
