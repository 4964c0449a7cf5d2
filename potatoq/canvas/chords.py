"""A chord: a group, and a body that runs once with all of its results."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from potatoq.canvas import limits, stamping
from potatoq.canvas.base import (
    LINKS,
    MEMBERSHIP,
    Args,
    Fields,
    Kwargs,
    Signature,
    as_signatures,
    maybe_signature,
    take,
)
from potatoq.canvas.composite import Composite, put_after, refuse_result_cls
from potatoq.canvas.groups import freeze_members, group, send_members
from potatoq.core.send.options import SEND_OPTIONS, Options, Use, given
from potatoq.core.task_options import TASK_SEND_OPTIONS
from potatoq.exceptions import ChordError, CPendingDeprecationWarning
from potatoq.utils import uuid
from potatoq.utils.text import remove_repeating_from_task

if TYPE_CHECKING:
    from potatoq._protocols import App

# These belong to the moment of sending, so the body, which a worker sends later, does not take them.
_HEADER_ONLY = frozenset({"countdown", "eta", "now", "parent_id", "router"}) | {
    name for name, use in SEND_OPTIONS.items() if use is Use.SENDER and name not in TASK_SEND_OPTIONS
}
_OWN_KWARGS = ("header", "body", "kwargs")


@Signature.register_type(name="chord")
class _chord(Composite):
    """Runs the tasks of a header in parallel, and then a body with the list of their results.

    Write `chord(header, body)`, or `chord(header)(body)` to send it at once. Its result is the body's.
    """

    _stamp_hooks = ("on_chord_header_start", "on_chord_header_end")

    def __init__(
        self,
        header: object,
        body: object = None,
        task: str = "celery.chord",
        args: Args = None,
        kwargs: Kwargs = None,
        app: App | None = None,
        **options: Any,
    ) -> None:
        header = maybe_signature(header, app)
        if isinstance(header, Signature):
            members = _header_members(header) if _is_chain_or_group(header) else [header]
        else:
            members = [member.clone() for member in as_signatures(map(_call_of, header), app)]
        parts = {"header": members, "body": maybe_signature(_call_of(body), app)}
        super().__init__(task, args, {"kwargs": {}, **(kwargs or {}), **parts}, app=app, **options)
        self["subtask_type"] = "chord"

    @classmethod
    def from_dict(cls, d: Fields, app: App | None = None) -> Signature:
        kwargs = dict(d["kwargs"])
        header = kwargs.pop("header")
        restored = cls([], kwargs.pop("body", None), args=d.get("args"), kwargs=kwargs, app=app)
        restored.tasks = as_signatures(_header_members(header), app)
        return restored._restored(d)

    @property
    def tasks(self) -> Any:
        """The header."""
        return self["kwargs"]["header"]

    @tasks.setter
    def tasks(self, tasks: object) -> None:
        self["kwargs"]["header"] = tasks

    @property
    def body(self) -> Any:
        return self["kwargs"]["body"]

    @body.setter
    def body(self, body: object) -> None:
        self["kwargs"]["body"] = body

    def _required_body(self, body: object = None) -> Signature:
        if body is None and (body := self.body) is None:
            raise TypeError("This chord has no body: use chord(header, body) or chord(header)(body).")
        return as_signatures([body], self.app)[0]

    def _header_as_group(self) -> group:
        if not isinstance(self.tasks, group):
            self.tasks = group(self.tasks, app=self._app)
        header: group = self.tasks
        return header

    def _members(self) -> list[Signature]:
        return self.tasks._members() if isinstance(self.tasks, group) else super()._members()

    def _parts(self) -> Iterable[object]:
        return chain(_header_members(self.tasks), [self.body])

    def _copy_kwargs(self, depth: int) -> dict[str, object]:
        header = [member._copy(depth) for member in as_signatures(_header_members(self.tasks), self._app)]
        body = None if self.body is None else maybe_signature(self.body, self._app)._copy(depth)
        return {**self["kwargs"], "header": header, "body": body}

    def _linked_body(self) -> Signature:
        """A copy of the body, with the links among the chord's options."""
        body: Signature = self._required_body().clone()
        body._adopt(take(dict(self["options"]), *LINKS))
        return body

    def _with_links_on_body(self) -> _chord:
        """This chord with its links moved to the body, where they stay if the body later grows or splits."""
        if not any(self["options"].get(name) for name in LINKS):
            return self
        settled = self._with_body(self._linked_body())
        take(settled["options"], *LINKS)
        return settled

    def _with_body(self, body: Signature | None) -> _chord:
        """A chord that shares this one's header."""
        fields = {**self, "kwargs": {**self["kwargs"], "body": body}}
        return maybe_signature(fields, self._app)  # type: ignore[no-any-return]

    def __call__(self, /, body: Any = None, **options: Any) -> Any:
        return self.apply_async((), None if body is None else {"body": body}, **options)

    def _call_parts(self, args: Args, kwargs: Kwargs) -> tuple[Signature, tuple[object, ...], Options]:
        """The body, and the arguments for each member of the header."""
        kwargs = dict(kwargs or ())
        body = self._required_body(kwargs.pop("body", None))
        own = {name: value for name, value in self["kwargs"].items() if name not in _OWN_KWARGS}
        own.update(self["kwargs"].get("kwargs") or ())
        if self.immutable:
            return body, tuple(self.args), own
        return body, (*(args or ()), *self.args), own | kwargs

    def apply_async(
        self, args: Args = None, kwargs: Kwargs = None, task_id: str | None = None, **options: Any
    ) -> Any:
        app = self.app
        if app.conf.task_always_eager:
            return self._apply_eagerly(args, kwargs, {**options, "task_id": task_id})
        body, args, kwargs = self._call_parts(args, kwargs)
        body, options = self._prepare(body, task_id, options)
        header = group(_header_members(self.tasks), app=app, task_id=self.id)
        return self.run(header, body, args, app, task_id=self.id, kwargs=kwargs, **options)

    def _prepare(self, body: Signature, task_id: str | None, call: Options) -> tuple[Signature, Options]:
        """A copy of the body with the id and all the links, and the options that are left."""
        body, own = body.clone(), dict(self["options"])
        for options in (own, call):
            body._adopt(take(options, *LINKS))
        if task_id:
            body._set_result_id(task_id)
        own.pop("task_id", None)
        refuse_result_cls(options := given(own) | given(call))
        return body, options

    def run(
        self,
        header: group,
        body: Signature,
        partial_args: Args,
        app: App | None = None,
        interval: float | None = None,
        max_retries: int | None = None,
        task_id: str | None = None,
        kwargs: Kwargs = None,
        **options: Any,
    ) -> Any:
        """Tell the backend what to wait for, then send the header. This freezes `body`."""
        app = app or self.app
        group_id = header.id or uuid()
        place: Options = {"group_id": group_id} | take(options, *MEMBERSHIP)
        links, rest = take(options, *LINKS), take(options, "chain")
        add_to_parent = options.pop("add_to_parent", True)
        body.set(**_for_body(options), **rest)
        body._adopt(links)
        result = body.freeze(task_id, root_id=options.get("root_id"), **place)

        members = header._flat_copies(app)
        following = as_signatures([body, *rest.get("chain", ())], app)
        limits.check_chord(len(members), sum(step._count_tasks() for step in following))
        results = freeze_members(members, group_id, body)
        result.parent = app.GroupResult(group_id, results)
        if size := sum(member._count_ends() for member in members):
            app.backend.apply_chord(
                (group_id, results), body, interval=interval, countdown=1, max_retries=max_retries
            )
            app.backend.set_chord_size(group_id, size)
            app.backend.chord_deadlines.begun(group_id)
        else:
            timing = {name: value for name, value in options.items() if name in _HEADER_ONLY}
            body.apply_async(([[] for _ in members],), add_to_parent=add_to_parent, **timing)
        if members:
            send_members(
                app, members, partial_args, kwargs, options, result.parent if add_to_parent else None
            )
        return result

    def apply(
        self,
        args: Args = None,
        kwargs: Kwargs = None,
        propagate: bool = True,
        body: Any = None,
        **options: Any,
    ) -> Any:
        body, args, kwargs = self._call_parts(args, {"body": body, **(kwargs or {})})
        task_id = options.pop("task_id", None) or (None if body._last().id else self.id)
        body, options = self._prepare(body, task_id, options)
        take(options, "interval", "max_retries")  # nothing is polled
        place = take(options, *MEMBERSHIP)
        header = group(_header_members(self.tasks), app=self.app, task_id=self.id)
        try:
            values = header.apply(args, kwargs, **options).get(
                propagate=propagate, disable_sync_subtasks=False
            )
        except Exception as error:
            if not self._throws(options):
                failure = ChordError(f"Dependency raised {error!r}")
                failure.__cause__ = error
                from potatoq.core.workflow.failures import call_body_errbacks

                call_body_errbacks(self.app.backend, body, failure, is_eager=True)
            raise
        return body.apply((values,), **_for_body(options), **place)

    def freeze(
        self,
        _id: str | None = None,
        group_id: str | None = None,
        chord: object = None,
        root_id: str | None = None,
        parent_id: str | None = None,
        group_index: int | None = None,
    ) -> Any:
        self.body = self._required_body()
        header = self._header_as_group()
        header.app = self.app
        # The chord's own id names the header, which is how the backend knows its members.
        self.id = header.id = self.id or header.id or uuid()
        header_result = header.freeze(root_id=root_id, parent_id=parent_id)
        result = self.body.freeze(
            _id, group_id=group_id, chord=chord, root_id=root_id, group_index=group_index
        )
        put_after(result, header_result)
        return result

    def _last(self) -> Signature:
        return self._required_body()._last()

    def _set_result_id(self, task_id: str) -> None:
        self.body = self._required_body()
        self.body._set_result_id(task_id)

    def _is_empty(self) -> bool:
        return False

    def _count_ends(self) -> int:
        return self._required_body()._count_ends()

    def __length_hint__(self) -> int:
        return sum(member._count_ends() for member in self._members())

    def stamp(
        self, visitor: stamping.StampingVisitor | None = None, append_stamps: bool = False, **headers: object
    ) -> Self:
        stamps = self._stamp_members(visitor, append_stamps, headers)
        if visitor is not None and self.body is not None:
            stamps = stamping.ask(visitor, "on_chord_body", self, stamps, append_stamps)
            self.body.stamp(visitor, append_stamps, **stamps)
        return self

    def link(self, callback: object) -> Any:
        self._required_body().link(callback)
        return callback

    def link_error(self, errback: object) -> Any:
        """Link `errback` to the body, which fails if any member does."""
        errback = maybe_signature(errback)
        if self.app.conf.task_allow_error_cb_on_chord_header:
            for member in self._members():
                member.link_error(errback.clone(immutable=True))
        else:
            warnings.warn(
                "task_allow_error_cb_on_chord_header=False is pending deprecation: "
                "with True, a chord's errback is also called for each member that fails.",
                CPendingDeprecationWarning,
                stacklevel=2,
            )
        link_error_once(self._required_body(), errback)
        return errback

    def set_immutable(self, immutable: bool) -> None:
        """This applies only to the header, since the body always needs its results."""
        for member in self._members():
            member.set_immutable(immutable)

    def __repr__(self) -> str:
        if self.body is None:
            return f"<chord without body: {self.tasks!r}>"
        if _is_chain_or_group(self.body) and not isinstance(self.body, group) and self.body.tasks:
            first, *rest = self.body.tasks
            steps = " | ".join([first.reprcall(self.tasks), *map(repr, rest)])
            return remove_repeating_from_task(first["task"], f"%({steps})")
        return "%" + remove_repeating_from_task(self.body["task"], self.body.reprcall(self.tasks))


chord = _chord


def are_allowed(app: App) -> bool:
    try:
        app.backend.ensure_chords_allowed()
    except NotImplementedError:
        return False
    return True


def link_error_once(sig: Signature, errback: object) -> None:
    """Link an errback. A group keeps it as an option, so that it is called once and not for each member."""
    if isinstance(sig, group):
        sig._adopt({"link_error": errback})
    else:
        sig.link_error(errback)


def _call_of(member: Any) -> object:
    """As in Celery, a chord takes a bare task for its call with no arguments."""
    return member.s() if hasattr(member, "s") else member


def _for_body(options: Options) -> Options:
    return {name: value for name, value in options.items() if name not in _HEADER_ONLY}


def _is_chain_or_group(sig: Signature) -> bool:
    return isinstance(sig, Composite) and not isinstance(sig, _chord)


def _header_members(header: object) -> Any:
    """A header is a sequence, or once frozen a group."""
    if not isinstance(header, dict):
        return header
    if not (header.get("options") or header.get("immutable")):
        return header["kwargs"]["tasks"]
    header = maybe_signature(header)
    return header._members_with_options() if isinstance(header, group) else header.unchain_tasks()
