"""The job that is running here, through which a task's sends and writes reach its worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar

if TYPE_CHECKING:
    from potatoq.core.errors import Retry

P = ParamSpec("P")
T = TypeVar("T")


class RunningJob(Protocol):
    """What a call that a worker runs may ask of that worker."""

    def confirm_owner(self) -> None:
        """Raises SystemExit if the call has been handed to another worker."""

    def persist(self, write: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `write` until storage lets it succeed."""

    def hand_on(self, send: Callable[[], object], retry: Retry | None = None) -> None:
        """Have `send` queue what takes this call's place: its next try, or its replacement."""

    def is_call(self, task: str, task_id: str) -> bool: ...

    @property
    def is_surely_owned(self) -> bool:
        """Whether `confirm_owner` would return at once."""

    @property
    def is_cancelled(self) -> bool: ...

    def is_step_cancelled(self, signature: object) -> bool: ...

    @property
    def should_stop(self) -> bool:
        """Whether it is cancelled, or its worker is shutting down."""

    @property
    def await_results(self) -> Callable[[], None]:
        """Returns once the results of the tasks that have finished here are stored."""

    @property
    def write_state(self) -> Callable[[Callable[[], object]], object] | None:
        """Set where a task must not block. It queues a write of the task's state, to be made in order."""


current_job: ContextVar[RunningJob | None] = ContextVar("potatoq.current_job", default=None)


def confirm_owner() -> None:
    if job := current_job.get():
        job.confirm_owner()


def await_results() -> None:
    if job := current_job.get():
        job.await_results()


# True while what follows a task is sent. Its code has ended, so an error there would be blamed on it.
is_following: ContextVar[bool] = ContextVar("potatoq.is_following", default=False)


@contextmanager
def following(value: bool = True) -> Iterator[None]:
    token = is_following.set(value)
    try:
        yield
    finally:
        is_following.reset(token)


# True where waiting for a result could leave every worker slot waiting for another.
join_will_block: ContextVar[bool] = ContextVar("potatoq.join_will_block", default=False)
