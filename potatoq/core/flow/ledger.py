"""Runs steps on a store."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from potatoq.core.errors import StorageRefused
from potatoq.core.flow.lines import IsRevoked
from potatoq.core.flow.records import FORMAT, Root, Submission
from potatoq.core.flow.rows import Known, Rows, decoder, encode
from potatoq.core.flow.step import Step
from potatoq.core.storage.ports.flow import MAIL_PER_SESSION, ROOT, FlowStore, Overtaken, Session

T = TypeVar("T")

_MOST_KNOWN = 4096  # rows that are kept from one step to the next
_TRIES = 3


class Glance(NamedTuple):
    now: float
    root: Root
    has_mail: bool


def _read_root(data: bytes | None) -> Root:
    if data and (found := decoder(list[object])(data)[0]) != FORMAT:
        raise StorageRefused(
            f"Flow control's records have format {found}, and this potatoq knows only format {FORMAT}. "
            "Upgrade potatoq."
        )
    return decoder(Root)(data) if data else Root()


class Ledger:
    """For one thread at a time. `clock` takes the place of the store's. The methods raise StorageError."""

    def __init__(
        self, store: FlowStore, clock: Callable[[], float] | None = None, is_revoked: IsRevoked | None = None
    ) -> None:
        self.store, self._clock, self._is_revoked = store, clock, is_revoked
        self.last = Glance(0.0, Root(), False)  # as of the last call
        self._known = Known()

    def peek(self) -> Glance:
        now, root, has_mail = self.store.peek()
        self.last = Glance(self._clock() if self._clock else now, _read_root(root), has_mail)
        return self.last

    def step(
        self, first: Callable[[Step], object] | None = None, then: Callable[[Step], T] | None = None
    ) -> T | None:
        """Bring the records up to date. `first` runs before new calls are added, and `then` after."""
        for _ in range(_TRIES - 1):
            with suppress(Overtaken):
                return self._step(first, then)
        return self._step(first, then)

    def catch_up(self) -> Glance:
        """Read the mail that is there, which workers would do if any were running."""
        began, _, has_mail = self.peek()
        while has_mail:
            self.step()
            has_mail = self.last.has_mail and self.last.root.arrived_at < began
        return self.last

    def _step(self, first: Callable[[Step], object] | None, then: Callable[[Step], T] | None) -> T | None:
        known, self._known = self._known, Known()
        with self.store.session() as session:
            root, now = _read_root(session.root), self._clock() if self._clock else session.now
            if root.version != known.version or len(known.rows) > _MOST_KNOWN:
                known = Known()
            was_ready, woke_at, had_asked = set(root.ready), root.wakes_at, root.asked
            step = Step(rows := Rows(root, session.read, known), now, self._is_revoked)
            submissions = _submissions(session)
            step.read_mail([each for each in submissions if each.are_sequels])
            if first:
                first(step)
            step.read_mail([each for each in submissions if not each.are_sequels])
            step.pass_time()
            answer = then(step) if then else None
            changes = rows.close()
            if (
                submissions
                or changes.rows
                or changes.deleted
                or changes.released
                or encode(root) != session.root
            ):
                root.version = os.urandom(8)
                changes.rows[ROOT] = encode(root)
                changes.notify = not was_ready.issuperset(root.ready) or root.wakes_at < woke_at
                changes.notify |= root.asked > had_asked
                session.commit(changes)
        known.version = root.version
        self._known, self.last = known, Glance(now, root, len(submissions) >= MAIL_PER_SESSION)
        return answer


def _submissions(session: Session) -> list[Submission]:
    submissions = [decoder(Submission)(each.content) for each in session.mail]
    for submission, mail in zip(submissions, session.mail, strict=True):
        submission.at = submission.at or mail.at
    return submissions
