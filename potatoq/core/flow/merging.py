"""`Unique` and `Debounce`: one call runs, and the others follow it and then get its outcome.

Each call that may be followed has a line for its followers, which also counts its tries that have not ended.
"""

from __future__ import annotations

import math

from potatoq.core.flow.lines import ALONE, FOLLOWERS, Lines
from potatoq.core.flow.records import Call, Line, Mark, Merge, Terms
from potatoq.core.flow.rows import Rows


class Merging:
    def __init__(self, rows: Rows, lines: Lines, now: float) -> None:
        self._rows, self._lines, self._now = rows, lines, now

    def arrive(self, call: Call, merge: Merge) -> None:
        if merge.seconds:
            return self._debounce(call, merge)
        mark = self._rows.get(key := f"u:{merge.key}", Mark)
        if mark.id == call.id:
            return self._rows.changes.deleted.append(call.message)
        if mark.until > self._now and mark.id != merge.after:
            return self._follow(call, merge, mark.id)
        mark.id, mark.until = call.id, max(call.expires, 1.0)
        self.lead(call).unique = key
        return self._lines.add(call)

    def drop_repeat(self, call: Call) -> None:
        """Its sender has claimed its key again if the first copy had ended by then."""
        self._rows.changes.deleted.append(call.message)
        if call.merge and not self._rows.get(FOLLOWERS + call.id, Line).unique:
            self._rows.changes.released.append(call.id)

    def lead(self, call: Call) -> Line:
        """Count one more try of a call."""
        followers = self._rows.get(FOLLOWERS + call.id, Line)
        followers.tries += 1
        return followers

    def _debounce(self, call: Call, merge: Merge) -> None:
        """The newest call takes over the line of its key, and the time at which the first one came."""
        line, sent_at = self._rows.get(call.line, Line), max(call.at, call.due)
        followers = self.lead(call)
        if line.count:
            earlier = self._lines.pop(call.line, line)
            call.at = earlier.at
            self._hand_over(earlier, call, followers)
        call.due = min(sent_at + merge.seconds, max(call.at + merge.max_wait, call.due))
        self._lines.add(call, keeps_place=True)

    def _hand_over(self, earlier: Call, call: Call, followers: Line) -> None:
        theirs = self._rows.get(FOLLOWERS + earlier.id, Line)
        theirs.tries -= 1
        if theirs is followers:
            return self._rows.changes.deleted.append(earlier.message)
        if not followers.count:
            followers.calls, theirs.calls = theirs.calls, followers.calls
            followers.count, theirs.count = theirs.count, 0
        while theirs.count:
            self._lines.push(FOLLOWERS, followers, self._lines.pop(FOLLOWERS, theirs))
        assert earlier.merge
        return self._follow(earlier, earlier.merge, call.id)

    def _follow(self, call: Call, merge: Merge, leader: str) -> None:
        self._rows.changes.released.append(call.id)
        if merge.is_quiet:
            return self._rows.changes.deleted.append(call.message)
        call.terms = Terms(call.terms.queue, call.terms.task, call.terms.rank)
        call.line, call.due, call.expires, call.merge = f"{ALONE}{call.number}", 0.0, math.inf, None
        call.was_queued = False
        return self._lines.push(FOLLOWERS, self._rows.get(FOLLOWERS + leader, Line), call)

    def granted(self, call: Call, merge: Merge) -> None:
        """From here on a new call could come too late for this one to see what it was sent for."""
        if merge.seconds:
            call.line = f"{ALONE}{call.number}"
        elif merge.until_started:
            self.free_key(call.id)

    def free_key(self, task_id: str) -> None:
        followers = self._rows.get(FOLLOWERS + task_id, Line)
        if followers.unique and (mark := self._rows.get(followers.unique, Mark)).id == task_id:
            mark.id, mark.until = "", 0.0
        followers.unique = ""
        self._rows.changes.released.append(task_id)

    def ended(self, call: Call) -> tuple[str, Line] | None:
        """Count off one try. After the last, returns the line of followers."""
        followers = self._rows.get(key := FOLLOWERS + call.id, Line)
        followers.tries = max(followers.tries - 1, 0)
        if followers.tries:
            return None
        self.free_key(call.id)
        followers.leader = call.id
        return key, followers
