"""Chords in a store that can count. The member that completes the count sends the body."""

from __future__ import annotations

import contextlib
import enum
import logging
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from potatoq import states
from potatoq.exceptions import ChordError, StorageError
from potatoq.protocol.task import COPY_HEADER
from potatoq.utils import uuid

if TYPE_CHECKING:
    from potatoq.backends.native import NativeBackend

logger = logging.getLogger("celery.backends.base")

CLAIM_SECONDS = 6
DONE_SECONDS = 300
_AGAIN = "again:"


class Claim(enum.IntEnum):
    TAKEN = 0  # by another worker
    WON = 1
    DONE = 2


class Tally(Protocol):
    """A chord's count. It lasts `lifetime` seconds from each change, or for ever with 0."""

    def set_size(self, group_id: str, size: int) -> None: ...

    def grow(self, group_id: str) -> None: ...

    def count(self, group_id: str, member: str, index: int | None, part: bytes) -> tuple[bool, bool]:
        """Whether this member is new, and whether the chord is now complete but not yet done."""

    def claim(self, group_id: str, token: str) -> Claim:
        """Take or renew, for CLAIM_SECONDS, the right to send the body."""

    def parts(self, group_id: str) -> list[bytes]:
        """In the order of their indexes."""

    def finish(self, group_id: str) -> None:
        """Drop the parts, and ignore members for DONE_SECONDS."""


def report(backend: NativeBackend, request: Any, state: str, result: Any) -> None:
    group_id, index, tally = request.group, request.group_index, backend.tally
    part = backend._to_bytes([1, request.id, state, backend.encode_result(result, state)])
    is_new, is_complete = tally.count(
        group_id, f"{request.id}:{'+inf' if index is None else index}", index, part
    )
    if not is_complete:
        return
    # The claim's holder may have died, and a member's second report is then the chord's last chance.
    token = uuid()
    while (claim := tally.claim(group_id, token)) is Claim.TAKEN:
        time.sleep(0.1)
    if claim is Claim.DONE:
        return
    body = backend.app.signature(request.chord)
    with _renewing(tally, group_id, token):
        if is_new or not _has_started(backend, body):
            _send_body(backend, request, body, token if is_new else _AGAIN + token)
        # An error must not reach the worker, which would report the member, and so send the body, again.
        persist = backend.app.publisher.outbox.persist or backend._with_retries
        persist(tally.finish, group_id)


def is_second_copy(backend: Any, request: Any) -> bool:
    """A worker that dies just after sending a body has it sent again. The first copy to ask here runs."""
    if not getattr(backend, "counts_chords", False):
        return False
    group_id, token = request.get(COPY_HEADER)
    starts = f"{group_id}:{request.id}"
    is_first, _ = backend.tally.count(starts, "start", 0, token.encode())
    first = token if is_first else backend.tally.parts(starts)[0].decode()
    # Two that were each sent once are two runs of a chord whose ids were given.
    return bool(first != token and (first.startswith(_AGAIN) or token.startswith(_AGAIN)))


def _has_started(backend: NativeBackend, body: Any) -> bool:
    return bool(body.id) and backend.task_result_exists(body.id)


@contextlib.contextmanager
def _renewing(tally: Tally, group_id: str, token: str) -> Iterator[None]:
    """Sending may wait out a broker's outage, and the claim must last as long."""
    over = threading.Event()

    def renew() -> None:
        while not over.wait(CLAIM_SECONDS / 3):
            with contextlib.suppress(StorageError):
                tally.claim(group_id, token)

    threading.Thread(target=renew, name="potatoq-chord", daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _send_body(backend: NativeBackend, request: Any, body: Any, token: str) -> None:
    publisher = backend.app.publisher
    try:
        values = _values(backend, request.group)
        with publisher.collect() as messages:
            lineage = {"parent_id": request.id, "root_id": request.root_id}
            body.apply_async((values,), **{name: value for name, value in lineage.items() if value})
        for outgoing in messages:
            outgoing.message.headers[COPY_HEADER] = [request.group, token]
        if messages:
            with publisher.patiently():
                publisher.outbox.send(messages, {})
    except StorageError:
        raise
    except Exception as error:
        logger.error("Chord %r raised: %r", request.group, error)
        failure = error if isinstance(error, ChordError) else ChordError(f"Callback error: {error!r}")
        if failure is not error:
            failure.__cause__ = error
        with publisher.patiently():
            backend.chord_error_from_stack(body, failure)


def _values(backend: NativeBackend, group_id: str) -> list[Any]:
    parts = [backend.decode(part) for part in backend.tally.parts(group_id)]
    for _, task_id, state, value in parts:
        if state in states.PROPAGATE_STATES:
            cause = backend.exception_to_python(value)
            raise ChordError(f"Dependency {task_id} raised {cause!r}") from cause
    saved = backend._restore_group(group_id)
    if saved is None:
        return [value for *_, value in parts]
    # The header has groups within it, whose shape the body's argument keeps.
    by_id = {task_id: value for _, task_id, _, value in parts}
    placed: set[str] = set()

    def shaped(result: Any) -> Any:
        if hasattr(result, "results"):
            return [shaped(member) for member in result.results]
        placed.add(result.id)
        return by_id[result.id] if result.id in by_id else backend.get_result(result.id)

    return [*shaped(saved["result"]), *(value for task_id, value in by_id.items() if task_id not in placed)]
