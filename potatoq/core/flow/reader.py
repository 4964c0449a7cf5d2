"""A holder's part in moving the watermarks. It reports for itself, and stands in for readers that do not."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from potatoq.core.errors import MessageError, StorageError
from potatoq.core.flow.deliveries import MoveIn
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.posting import rank_of
from potatoq.core.flow.records import Watermark
from potatoq.core.flow.step import MOST_WORK, Step
from potatoq.core.flow.watermarks import ABSENT_FOR, bits_of
from potatoq.core.storage.ports import Broker
from potatoq.core.storage.ports.queues import Consumer, Delivery, Requeue, Settlement
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.head import task_of
from potatoq.core.wire.task import SENT_HEADER, time_in

_PATIENCE = 1.0  # for another's report, before the broker is asked what that one holds
_PAUSE_PER_READER = 0.01  # between reports, so that a large fleet leaves the lock free for other work
_REST_FACTOR = 5  # after asking the broker, times as long as that took
_COUNT_EVERY = 0.1


class Reader:
    """`tasks` are those whose order matters. With none it is not waited for, but still lets lines go."""

    def __init__(
        self, inner: Consumer, ledger: Ledger, broker: Broker, holder_id: str, clock: Callable[[], float]
    ) -> None:
        self.tasks: Collection[str] = ()
        self._inner, self._ledger, self._broker = inner, ledger, broker
        self._id, self._clock = holder_id, clock
        self._heard_at = self._polled_at = self._answer_at = self._look_at = self._count_at = -math.inf
        self._is_unsure = False  # of what it holds, after an exchange that failed
        self._queues: Sequence[str] = ()
        self._bits = 0  # of all the queues that it has read
        self._flushed = 0  # the last number that had been given when it flushed

        # For its next report.
        self._has_news = self._has_returned = False
        self._readings: dict[str, tuple[int, int | None]] = {}  # by queue, how many were taken and are left
        self._stand_ins: list[tuple[str, int, list[int]]] = []

        # As of its last.
        self._reported, self._pause = 0, 0.0
        self._has_more = False  # lines to let go
        self._all_tasks: Collection[str] = ()
        self._overdue: list[str] = []
        self._doubts: dict[str, tuple[float, Watermark]] = {}

    def set_queues(self, queues: Sequence[str]) -> None:
        if queues is not self._queues:
            self._queues, bits = queues, self._bits | bits_of(queues)
            self._has_news |= bool(self.tasks) and bits != self._bits
            self._bits = bits

    def next_report_at(self) -> float:
        root = self._ledger.last.root
        if self._has_news or self._has_returned or self._id in root.absent or self._is_out_of_touch():
            return -math.inf
        if root.number < self._reported:  # the store was set back, and may have forgotten it
            return -math.inf
        if not root.asked:
            return math.inf
        if self.tasks and root.asked > self._reported:
            return -math.inf if self._flushed > self._reported else self._answer_at
        return min(self._polled_at + _PATIENCE + self._pause, self._look_at if self._overdue else math.inf)

    def _is_out_of_touch(self) -> bool:
        """Whether the others may have dropped it."""
        return bool(self.tasks) and self._clock() > self._heard_at + ABSENT_FOR / 2

    def peeked(self, began: float) -> None:
        if not self._is_out_of_touch():
            self._heard_at = began

    def stepped(self, began: float) -> None:
        self._heard_at, self._polled_at, self._has_returned = began, self._clock(), False
        self._has_news, self._has_more = self._has_more, False

    def report(self, step: Step, has_unmoved: bool) -> None:
        """If the step fails, another must follow."""
        if not (step.root.asked or step.root.absent or self.next_report_at() < math.inf):
            self._overdue, self._doubts, self._readings = [], {}, {}
            return
        marks, number = step.watermarks, step.root.number
        self._flushed, self._reported = min(self._flushed, number), min(self._reported, number)
        if self.tasks:
            marks.join(self._id, self.tasks, self._bits)
        if self._has_returned:
            marks.note_return(self._id)
        for stand_in in self._stand_ins:
            marks.stand_in(*stand_in)
        for queue, reading in self._readings.items():
            marks.note_reading(queue, self._doubts[queue][0], *reading)
        self._pause = _PAUSE_PER_READER * max(len(marks.readers.reports) - 1, 0)
        if not (has_unmoved or self._is_unsure):
            if (number := self._flushed if self._inner.flush else step.root.number) != self._reported:
                self._reported, self._answer_at = number, self._clock() + self._pause
            marks.report(self._id, number)
        self._has_more, self._stand_ins, self._readings = marks.advance(MOST_WORK), [], {}
        self._overdue = [each for each in marks.overdue(_PATIENCE + self._pause) if each != self._id]
        self._doubts = {
            queue: (since, step.root.watermarks[queue]) for queue, since in marks.doubts().items()
        }
        self._all_tasks = marks.readers.tasks

    def is_ordered(self, requeue: Requeue) -> bool:
        """Whether this would return a call that others must not pass."""
        if isinstance(requeue, MoveIn):
            return requeue.call.needs_order
        return bool(self.tasks) and not requeue.due and task_of(requeue.delivery.payload) in self.tasks

    def exchange(self, settlement: Settlement, limit: int, has_store: bool = True) -> list[Delivery]:
        """As `Consumer.exchange`. One that may have been dropped must join again first, if it can."""
        if self._overdue and self._clock() >= self._look_at:
            self._look_at_overdue()
        limit = 0 if has_store and self._is_out_of_touch() else limit
        taken = self._exchange(settlement, limit) if self.tasks else self._inner.exchange(settlement, limit)
        for queue in self._doubts.keys() & self._queues if self._doubts and limit else ():
            with suppress(StorageError, MessageError):
                self._note_reading(queue, [each for each in taken if each.queue == queue], settlement)
        return taken

    def _exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        root = self._ledger.last.root
        try:
            if self._inner.flush and root.asked > self._flushed and self._clock() >= self._answer_at:
                self._has_returned |= not self._inner.flush()
                self._flushed = root.number
            taken = self._inner.exchange(settlement, limit)
        except BaseException:
            self._is_unsure = self._has_news = True  # no other reader may go on standing in for it
            raise
        self._has_returned |= self._is_unsure or any(map(self.is_ordered, settlement.requeued))
        self._is_unsure = False
        return taken

    def _look_at_overdue(self) -> None:
        began, number, rest = self._clock(), self._ledger.last.root.number, self._pause
        overdue, self._overdue = self._overdue, []
        self._look_at = began + _PATIENCE
        for holder_id in overdue:
            holding = self._broker.holdings.of(holder_id)
            seqs = [each.seq for each in holding.deliveries if task_of(each.payload) in self._all_tasks]
            if is_all := holding.lease_left < math.inf:  # or else the server may have sent it more
                self._stand_ins.append((holder_id, number, seqs))
                self._has_news = True
            rest = rest if is_all and not seqs else _PATIENCE
        self._look_at = self._clock() + max(rest, _REST_FACTOR * (self._clock() - began))

    def _note_reading(self, queue: str, taken: list[Delivery], settlement: Settlement) -> None:
        """See how far a queue that is in doubt has been read through. `taken` has just come from there."""
        since, mark = self._doubts[queue]
        count, left = self._readings.get(queue, (0, None))
        count -= sum(
            each.delivery.queue == queue and not (each.due or each.to) for each in settlement.requeued
        )
        if taken:
            last = unpack(taken[-1].payload)
            if rank_of(last.properties.get("priority"), self._broker.traits) < mark.rank:
                return  # it has passed them
            count += len(taken) if mark.unread is not None else 0
            left = 0 if time_in(last.headers, SENT_HEADER) >= since else left
        is_uncounted = mark.unread is None and left is None
        if left != 0 and (is_uncounted or not taken) and self._clock() >= self._count_at:
            self._count_at, left = self._clock() + _COUNT_EVERY, self._broker.queues.depth(queue).ready
        self._readings[queue] = count, left
        self._has_news |= left == 0 or (left is not None and mark.unread is None)

    def leave(self) -> None:
        """Once its consumer is closed, and holds nothing. If this fails, the others find it gone."""

        def leave(step: Step) -> None:
            if self._has_returned or self._inner.flush:
                step.watermarks.note_return(self._id)
            step.watermarks.leave(self._id)
            step.watermarks.advance(MOST_WORK)

        if self.tasks and not self._is_unsure:
            with suppress(StorageError):
                self._ledger.step(then=leave)
