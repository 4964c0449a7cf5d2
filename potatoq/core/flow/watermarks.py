"""Keeps the order of calls that come through a queue, where any of its readers may have taken an earlier one.

Such a call joins its line by its send time, but cannot start until its queue's watermark has passed it. That
takes a report from each reader, made after the call came, that it has moved in all that it took.

A message may also go back to its queue, as when its reader dies. The watermark then stands still until the
queue has been read through: up to a message that was sent afterwards, or for as many as it had.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable

from potatoq.core.flow.lines import Lines
from potatoq.core.flow.records import READERS, Call, Mark, Readers, Report, Watermark
from potatoq.core.flow.rows import Rows

ABSENT_FOR = 60.0  # then a reader is dropped, since even its last request will have reached the broker


def bits_of(queues: Iterable[str]) -> int:
    """A set of queues that stays small. It may seem to have others too, which costs only time."""
    return sum({1 << zlib.crc32(each.encode(errors="replace")) % 63 for each in queues})


class Watermarks:
    def __init__(self, rows: Rows, lines: Lines, now: float) -> None:
        self._rows, self._root, self._lines, self._now = rows, rows.root, lines, now

    @property
    def readers(self) -> Readers:
        return self._rows.get(READERS, Readers)

    def hold_back(self, call: Call) -> None:
        mark = self._root.watermarks.setdefault(call.terms.queue, Watermark(call.number - 1, call.terms.rank))
        mark.rank, call.was_queued = max(mark.rank, call.terms.rank), True
        mark.target = self._root.asked = call.number

    def join(self, holder_id: str, tasks: Collection[str], queues: int) -> None:
        """Count a holder among the readers. A new one asks all to report, which finds those that are gone."""
        readers = self.readers
        if holder_id not in readers.reports:
            readers.reports[holder_id] = Report(self._root.number)
            self._root.asked = self._rows.next_number()
        readers.reports[holder_id].queues |= queues
        readers.tasks = sorted({*readers.tasks, *tasks})
        self._root.absent.pop(holder_id, None)

    def leave(self, holder_id: str) -> None:
        self.readers.reports.pop(holder_id, None)
        self._root.absent.pop(holder_id, None)

    def report(self, holder_id: str, number: int) -> None:
        """At some moment since this number was given, the reader had nothing left to move in."""
        if (last := self.readers.reports.get(holder_id)) and number > last.number:
            last.number, last.asked_at = number, 0.0

    def stand_in(self, holder_id: str, number: int, seqs: Iterable[int]) -> None:
        """Report for a reader that does not, given the `seqs` of the ordered messages that it holds."""
        if set(seqs).difference(self._rows.get(f"s:{holder_id}", Mark).moved.values()):
            self._root.absent.pop(holder_id, None)
        elif (last := self.readers.reports.get(holder_id)) and number > last.number:
            self.note_absence(holder_id)
            self.report(holder_id, number)

    def note_absence(self, holder_id: str, has_returned: bool = False) -> None:
        """When a reader is first missed, whatever it had may have gone back."""
        if holder_id in self.readers.reports and (has_returned or holder_id not in self._root.absent):
            self._root.absent[holder_id] = self._now + ABSENT_FOR
            self.note_return(holder_id)

    def note_return(self, holder_id: str) -> None:
        """Ordered messages may have gone back from this reader to its queues."""
        readers, marks = self.readers, self._root.watermarks
        queues = report.queues if (report := readers.reports.get(holder_id)) else 0
        readers.returned_at[queues] = self._now
        for queue in [each for each in {*readers.read_through, *marks} if bits_of([each]) & queues]:
            readers.read_through.pop(queue, None)
            if queue in marks:
                marks[queue].unread = None

    def doubts(self) -> dict[str, float]:
        """The queues whose watermarks wait for them to be read through, and as of when."""
        readers = self.readers
        return {
            queue: max(times)
            for queue in self._root.watermarks.keys() - readers.read_through.keys()
            if (times := [at for queues, at in readers.returned_at.items() if queues & bits_of([queue])])
        }

    def note_reading(self, queue: str, since: float, taken: int, left: int | None) -> None:
        """Of a queue that was in doubt `since` then: how many messages were taken, and how many are left."""
        if self.doubts().get(queue) != since:
            return
        mark = self._root.watermarks[queue]
        mark.unread = left if left == 0 or mark.unread is None else mark.unread - taken
        if mark.unread is not None and mark.unread <= 0:
            mark.target = self.readers.read_through[queue] = self._root.asked = self._rows.next_number()

    def advance(self, most: int) -> bool:
        """Let up to `most` lines of each queue go. Returns whether more could."""
        root, readers, has_more = self._root, self.readers, False
        for holder_id in [each for each, until in root.absent.items() if until <= self._now]:
            self.leave(holder_id)
        reports = readers.reports.values()
        for report in reports:
            report.asked_at = (report.asked_at or self._now) if report.number < root.asked else 0.0
        for queue in sorted(root.watermarks.keys() - self.doubts().keys()):
            bit, mark = bits_of([queue]), root.watermarks[queue]
            reported = min([each.number for each in reports if each.queues & bit], default=root.number)
            if reported >= readers.read_through.get(queue, 0):
                mark.number = max(mark.number, reported)
                if self._lines.pass_watermark(queue, most):
                    has_more = True
                elif reported >= mark.target:
                    del root.watermarks[queue]
        if not (root.watermarks or any(each.asked_at for each in reports)):
            root.asked = 0
        return has_more

    def overdue(self, patience: float) -> list[str]:
        """The readers whose reports are not worth waiting for."""
        return [
            holder_id
            for holder_id, report in self.readers.reports.items()
            if report.asked_at and (holder_id in self._root.absent or report.asked_at + patience <= self._now)
        ]
