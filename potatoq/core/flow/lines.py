"""Lines of calls, and where each line waits.

A line that has calls is in exactly one place, which its first call decides: behind a running call of its own,
on a timer, behind a watermark, in a waitlist for its gates, or in its queue's ready list. A ticket that a
line no longer has is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from potatoq.core.flow.lists import Lists
from potatoq.core.flow.records import OUTDATED, Call, Grant, Line, Node, Terms, Timer, Timers
from potatoq.core.flow.rows import Rows
from potatoq.core.flow.waitlists import Waitlists, rows_of

ALONE, FOLLOWERS = "l:#", "l:f:"  # begin the keys of a line for one call, and of one for a call's followers
MOST_BATCH_BYTES = 16 * 1024 * 1024

_NO_TERMS = Terms("", "")

IsRevoked = Callable[[str], bool]


def _own_reason(call: Call) -> tuple[str, str, str, str] | None:
    """What a line is shown to wait for, unless that is a gate."""
    terms = call.terms
    if terms.order:
        rule, key = terms.order
    elif call.merge and call.merge.seconds:
        rule, key = f"Debounce {terms.task}", call.merge.key.removeprefix(f"{terms.task}|")
    elif terms.batch_size:
        rule, key = f"Batch {terms.task}", terms.batch_key
    elif terms.tenant:
        rule, key = f"Fair {terms.task}", terms.tenant[1:]
    else:
        return None
    return terms.queue, terms.task, rule, key


def _place_of(call: Call) -> Call:
    return Call(call.at, call.number, "", "", 0, "", _NO_TERMS)


def is_revoked(call: Call, covers: IsRevoked) -> bool:
    """A batch that has run before has the id of its first call, and is revoked only with all of them."""
    by_id = all(map(covers, call.members)) if call.members else covers(call.id)
    return by_id or (bool(call.stamps) and any(map(covers, call.stamps)))


def merge_rows(call: Call) -> list[str]:
    return [f"u:{call.merge.key}", FOLLOWERS + call.id] if call.merge else []


class Lines:
    def __init__(self, rows: Rows, waitlists: Waitlists, now: float, covers: IsRevoked | None) -> None:
        self._rows, self._root, self._waitlists, self._now = rows, rows.root, waitlists, now
        self._covers = covers
        self.calls = Lists(rows, Node[Call], 16, _place_of)

    def load_for(self, calls: Collection[Call], more: Iterable[str] = (), adds: bool = False) -> None:
        """Read ahead `more`, and what is needed to move these calls, or with `adds` to add them to lines."""
        rows, keys = self._rows, list(more)
        for call in calls:
            # In any other line, all calls have the same terms.
            if call.line not in rows.prepared or (call.terms.order and call.terms.groups):
                rows.prepared.add(call.line)
                keys += [call.line, *rows_of(call.terms)]
        rows.load(keys)
        if adds:
            self.calls.load_ends([rows.get(key, Line).calls for key in {each.line for each in calls}], True)

    def load_firsts(self, keys: Collection[str]) -> None:
        """Read ahead what is needed to place these lines."""
        self._rows.load(keys)
        firsts = self.calls.firsts([line.calls for key in keys if (line := self._rows.get(key, Line)).count])
        self.load_for(firsts, [key for call in firsts if call.merge for key in merge_rows(call)])

    def discard(self, key: str, call: Call) -> str:
        """Why a call in this line is not to run as it is, if it is not."""
        if call.expires <= self._now:
            return "expired" if call.expires else "revoked"
        if self._covers and is_revoked(call, self._covers):
            return "revoked"
        is_outdated = call.terms.digest in self._root.retired
        return OUTDATED if is_outdated and key == call.line and call.put_off_until <= self._now else ""

    def add(self, call: Call, keeps_place: bool = False) -> None:
        """A call that is due later waits alone until then, unless it `keeps_place`."""
        if call.due <= self._now or keeps_place:
            line = self._rows.get(key := call.line, Line)
        else:
            line = self._rows.get(key := f"{ALONE}{call.number}", Line)
        self.push(key, line, call)
        if line.count == call.terms.batch_size or self.calls.first(line.calls) is call:
            self.place(key, line)

    def push(self, key: str, line: Line, call: Call) -> None:
        self._waitlists.declarations.note_use(call.terms)
        self.calls.add(line.calls, call)
        line.count += 1
        self._count(key, call, 1)

    def pop(self, key: str, line: Line) -> Call:
        call = self.calls.pop(line.calls)
        line.count -= 1
        self._count(key, call, -1)
        return call

    def _count(self, key: str, call: Call, change: int) -> None:
        root, queue = self._root, call.terms.queue
        for counts in (root.waiting, root.delayed) if key.startswith(ALONE) else (root.waiting,):
            if count := counts.get(queue, 0) + change:
                counts[queue] = count
            else:
                del counts[queue]

    def place(self, key: str, line: Line) -> None:
        """Have a line wait wherever its first call must."""
        wakes_at, line.wakes_at, line.waits_for = line.wakes_at, 0.0, None
        if not line.count or line.tries:
            line.ticket = 0
            return
        terms = (call := self.calls.first(line.calls)).terms
        line.waits_for = _own_reason(call)
        if line.running:
            line.ticket = 0
        elif self.discard(key, call):
            line.ticket = self._waitlists.join(key, terms, None)
        elif (due := self._due(line, call)) > self._now:
            line.wakes_at = wakes_at if 0 < wakes_at <= due else due
            if line.wakes_at != wakes_at:
                line.ticket = self._waitlists.set_timer(key, due)
        elif key.startswith(ALONE) and call.line != key:
            call = self.pop(key, line)
            call.at, line.ticket = max(call.at, call.due), 0
            self.add(call)
        elif call.was_queued and self._is_above_watermark(call):
            line.ticket = self._rows.next_number()
            held_back = self._rows.get(f"o:{terms.queue}", Timers).list
            self._waitlists.timers.add(held_back, Timer(call.number, line.ticket, key))
        else:
            line.ticket = self._join_waitlist(key, line, call)

    def _is_above_watermark(self, call: Call) -> bool:
        mark = self._root.watermarks.get(call.terms.queue)
        return bool(call.was_queued and mark and call.number > mark.number)

    def pass_watermark(self, queue: str, most: int) -> bool:
        """Place up to `most` of the lines that a queue's watermark has passed. True if there may be more."""
        held_back, lists = self._rows.get(f"o:{queue}", Timers).list, self._waitlists.timers
        passed = lists.take_up_to(held_back, Timer(self._root.watermarks[queue].number, 2**63, ""), most)
        self.load_firsts([each.row for each in passed])
        for each in passed:
            if (line := self._rows.get(each.row, Line)).ticket == each.number:
                self.place(each.row, line)
        return len(passed) == most

    def _due(self, line: Line, call: Call) -> float:
        is_filling = line.count < call.terms.batch_size
        return min(max(call.due, call.at + call.terms.batch_wait if is_filling else 0.0), call.expires)

    def _join_waitlist(self, key: str, line: Line, call: Call) -> int:
        """At a gate that is shut, or else at one where others wait, so that it does not pass them."""
        waitlists, terms, chosen = self._waitlists, call.terms, None
        for group in terms.groups:
            if rule := waitlists.shut(group, terms.queue, terms.rank):
                chosen, line.waits_for = group, (terms.queue, terms.task, rule, group.key)
                break
            if chosen is None and waitlists.has_lines(group, terms.queue):
                chosen, line.waits_for = group, (terms.queue, terms.task, group.rules[0], group.key)
        return waitlists.join(key, terms, chosen)

    def grant(self, key: str, line: Line) -> Grant | None:
        """Take what may start from a line whose ticket has come up, and have the rest wait again."""
        call, grant = self.calls.first(line.calls), None
        terms = call.terms
        if discard := self.discard(key, call):
            grant = Grant([self.pop(key, line)], discard)
        elif key.startswith(ALONE) and call.line != key:
            pass  # it was listed as revoked, which this worker has not heard yet
        elif self._due(line, call) <= self._now and not self._is_shut(terms):
            self._waitlists.hold(terms)
            grant = Grant([self.pop(key, line)])
            if terms.batch_size:
                self._fill(key, line, grant.calls)
        if grant and terms.order and discard in ("", OUTDATED):
            line.running = call
        if grant and line.leader:
            call.leader = line.leader
        self.place(key, line)
        return grant

    def _is_shut(self, terms: Terms) -> bool:
        for group in terms.groups:  # noqa: SIM110
            if self._waitlists.shut(group, terms.queue, terms.rank):
                return True
        return False

    def _fill(self, key: str, line: Line, batch: list[Call]) -> None:
        terms, size = batch[0].terms, batch[0].size
        if line.count:
            self.calls.front(line.calls, terms.batch_size)
        while line.count and len(batch) < terms.batch_size and size < MOST_BATCH_BYTES:
            call = self.calls.first(line.calls)
            must_wait = call.due > self._now or self._is_above_watermark(call)
            if call.terms != terms or must_wait or self.discard(key, call):
                break
            batch.append(self.pop(key, line))
            size += call.size
