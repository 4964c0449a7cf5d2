"""What running a call needs of a task and of its result backend. Celery's classes have these shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from potatoq.core.errors import Retry
from potatoq.core.flow.policy import Policy
from potatoq.core.run.request import Context
from potatoq.core.run.stack import RequestStack
from potatoq.core.support.einfo import ExceptionInfo

Args = Sequence[object]
Kwargs = Mapping[str, object]


class Backend(Protocol):
    def store_result(
        self, task_id: str, result: object, state: str, traceback: str | None = ..., *, request: Context = ...
    ) -> object: ...

    def mark_as_done(self, task_id: str, result: object, request: Context, store: bool, /) -> object: ...

    def mark_as_retry(
        self, task_id: str, error: BaseException, traceback: str, request: Context, /
    ) -> object: ...

    def mark_as_failure(
        self,
        task_id: str,
        error: BaseException,
        traceback: str | None,
        request: Context,
        store: bool = ...,
        /,
    ) -> object: ...

    def mark_as_revoked(self, task_id: str, reason: str, request: Context, store: bool, /) -> object: ...

    def encode_success(self, task_id: str, result: object, request: Context, /) -> bytes:
        """The result as `store_encoded` takes it."""

    def store_encoded(
        self, results: Sequence[tuple[str, bytes]], is_ours: Callable[[str], bool] = ..., /
    ) -> None:
        """Store each by its task's id. After a failure, it asks `is_ours` before it tries again."""

    @property
    def is_readable(self) -> bool:
        """Whether a worker can read back what was stored."""

    def get_task_meta(self, task_id: str, *, cache: bool) -> Mapping[str, Any]: ...

    def on_chord_part_return(self, request: Context, state: str, result: object, /) -> object: ...

    def abandon_chain(
        self,
        chain: Sequence[Mapping[str, object]],
        error: BaseException,
        traceback: str | None,
        state: str,
        /,
    ) -> None:
        """Give a task's outcome to the rest of its chain, which will never run."""

    def is_second_copy(self, request: Context, /) -> bool:
        """Whether this is a chord's body that was sent twice, and whose other copy runs."""

    def cleanup(self) -> None:
        """Delete expired results."""


class Task(Protocol):
    name: str
    rate_limit: str | float | None
    time_limit: float | None
    soft_time_limit: float | None
    throws: tuple[type[BaseException], ...]
    resultrepr_maxsize: int
    send_events: bool
    track_started: bool | None
    ignore_result: bool | None
    store_errors_even_if_ignored: bool | None
    acks_late: bool | None
    acks_on_failure: bool | None
    acks_on_timeout: bool | None
    acks_on_failure_or_timeout: bool | None
    reject_on_worker_lost: bool | None
    retry_on_worker_lost: bool | None
    dead_letter_failures: bool | None

    @property
    def backend(self) -> Backend: ...

    @property
    def _policy(self) -> Policy | None:
        """Its flow rules."""

    @property
    def request_stack(self) -> RequestStack: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> object: ...

    def run(self, *args: Any, **kwargs: Any) -> object: ...

    def retry(self, *, exc: BaseException, throw: bool) -> Retry: ...

    def before_start(self, task_id: str, args: Args, kwargs: Kwargs, /) -> object: ...

    def on_success(self, value: object, task_id: str, args: Args, kwargs: Kwargs, /) -> object: ...

    def on_retry(
        self, error: object, task_id: str, args: Args, kwargs: Kwargs, einfo: ExceptionInfo, /
    ) -> object: ...

    def on_failure(
        self, error: object, task_id: str, args: Args, kwargs: Kwargs, einfo: ExceptionInfo, /
    ) -> object: ...

    def after_return(
        self, state: str, value: object, task_id: str, args: Args, kwargs: Kwargs, einfo: object, /
    ) -> object: ...
