"""Keeps `Ordered` for calls that come through a queue, where any worker may have taken an earlier one.

Such a call joins its line by its send time, but cannot start until its queue's watermark has passed it. That
takes a report from each reader, made after the call came, that it has moved in all that it took.

A message may also go back to its queue, as when its reader dies. The watermark then stands still until the
queue has been read through: found empty, or read up to a message that was sent afterwards.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from potatoq.core.flow.lines import Lines
from potatoq.core.flow.records import READERS, Call, Mark, Readers, Report, Watermark
from potatoq.core.flow.rows import Rows

ABSENT_FOR = 60.0  # then a reader is dropped, since even its last request will have reached the broker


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

    def join(self, holder_id: str, tasks: Collection[str]) -> None:
        """Count a holder among the readers. A new one asks all to report, which finds those that are gone."""
        readers = self.readers
        if holder_id not in readers.reports:
            readers.reports[holder_id] = Report(self._root.number)
            self._root.asked = self._rows.next_number()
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
        absent, last = self._root.absent, self.readers.reports.get(holder_id)
        if set(seqs).difference(self._rows.get(f"s:{holder_id}", Mark).moved.values()):
            absent.pop(holder_id, None)
        elif last and number > last.number:
            if holder_id not in absent:  # whatever it had may have gone back
                absent[holder_id] = self._now + ABSENT_FOR
                self.note_return()
            self.report(holder_id, number)

    def note_return(self) -> None:
        """Ordered messages may have gone back to their queues."""
        self.readers.returned_at, self.readers.read_through = self._now, {}

    def note_reading(self, queue: str, up_to: float) -> None:
        """All that was in a queue at that time has been taken."""
        if queue in self.in_doubt() and up_to >= self.readers.returned_at:
            number = self._root.asked = self._rows.next_number()
            self._root.watermarks[queue].target = self.readers.read_through[queue] = number

    def in_doubt(self) -> set[str]:
        """The queues whose watermarks wait for them to be read through."""
        readers = self.readers
        return self._root.watermarks.keys() - readers.read_through.keys() if readers.returned_at else set()

    def advance(self, most: int) -> bool:
        """Let up to `most` lines of each queue go. Returns whether more could."""
        root, readers, has_more = self._root, self.readers, False
        for holder_id in [each for each, until in root.absent.items() if until <= self._now]:
            self.leave(holder_id)
        for report in readers.reports.values():
            report.asked_at = (report.asked_at or self._now) if report.number < root.asked else 0.0
        reported = min((each.number for each in readers.reports.values()), default=root.number)
        for queue in sorted(root.watermarks.keys() - self.in_doubt()):
            if reported >= readers.read_through.get(queue, 0):
                mark = root.watermarks[queue]
                mark.number = max(mark.number, reported)
                if self._lines.pass_watermark(queue, most):
                    has_more = True
                elif reported >= mark.target:
                    del root.watermarks[queue]
        if reported >= root.asked and not root.watermarks:
            root.asked = 0
        return has_more

    def overdue(self, patience: float) -> list[str]:
        """The readers whose reports are not worth waiting for."""
        return [
            holder_id
            for holder_id, report in self.readers.reports.items()
            if report.asked_at and (holder_id in self._root.absent or report.asked_at + patience <= self._now)
        ]
