"""`Unique` and `Debounce`: one call runs, and the others follow it and then get its outcome.

Each call that may be followed has a line for its followers, which also counts its tries that have not ended.
"""

from __future__ import annotations

import math

from msgspec.structs import replace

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
        # Its call has ended without freeing it, if a sender gave that call's id to another.
        if (
            mark.until > self._now
            and mark.id != merge.after
            and self._rows.get(FOLLOWERS + mark.id, Line).tries
        ):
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
        call.merge = replace(merge, sent_at=call.at, eta=call.due)
        call.at = min(call.at, self._now)
        call.due = max(call.at, call.due) + merge.seconds
        self.lead(call)
        self.wait_as_newest(call)

    def wait_as_newest(self, call: Call) -> None:
        """Of a debounced call and the one that waits for its key, the newer is to run, and the other follows.

        That holds for a call that retries or is put back too, which must not run after a newer one.
        """
        line = self._rows.get(call.line, Line)
        if line.count:
            older, call = sorted((self._lines.pop(call.line, line), call), key=_when_sent)
            call.at = min(older.at, call.at)
            self._hand_over(older, call)
        if (merge := call.merge) and merge.sent_at and call.due > call.at + merge.max_wait:
            # Nor must it wait for a watermark, which calls that keep coming would always be above.
            call.due, call.was_queued = max(call.at + merge.max_wait, merge.eta), False
        self._lines.add(call, keeps_place=True)

    def _hand_over(self, older: Call, newer: Call) -> None:
        theirs, followers = (self._rows.get(FOLLOWERS + each.id, Line) for each in (older, newer))
        theirs.tries -= 1
        if theirs is followers:
            return self._rows.changes.deleted.append(older.message)
        self.free_key(older.id)  # it was sent under `Unique`, if a deploy has changed its rule since
        if quiet := theirs.quiet:
            self._rows.changes.deleted.append(quiet.message)
            theirs.quiet = None
        if not followers.count:
            followers.calls, theirs.calls = theirs.calls, followers.calls
            followers.count, theirs.count = theirs.count, 0
        while theirs.count:
            self._lines.push(FOLLOWERS, followers, self._lines.pop(FOLLOWERS, theirs))
        assert older.merge
        return self._follow(older, older.merge, newer.id)

    def _follow(self, call: Call, merge: Merge, leader: str) -> None:
        self._rows.changes.released.append(call.id)
        followers = self._rows.get(FOLLOWERS + leader, Line)
        if not merge.is_quiet:
            terms = Terms(call.terms.queue, call.terms.task, call.terms.rank)
            follower = Call(
                call.at, call.number, call.id, call.message, call.size, f"{ALONE}{call.number}", terms
            )
            follower.stamps, follower.original = call.stamps, None if merge.seconds else call
            return self._lines.push(FOLLOWERS, followers, follower)
        dropped: Call | None = call
        if not merge.seconds:
            dropped, followers.quiet = followers.quiet, call
        return self._rows.changes.deleted.append(dropped.message) if dropped else None

    def granted(self, call: Call, merge: Merge) -> None:
        """From here on a new call could come too late for this one to see what it was sent for."""
        followers = self._rows.get(FOLLOWERS + call.id, Line)
        followers.granted = self._rows.root.number
        if merge.until_started:
            self.free_key(call.id)
        elif followers.unique and (mark := self._rows.get(followers.unique, Mark)).id == call.id:
            mark.until = math.inf  # its expiry no longer counts

    def free_key(self, task_id: str) -> None:
        followers = self._rows.get(FOLLOWERS + task_id, Line)
        if followers.unique and (mark := self._rows.get(followers.unique, Mark)).id == task_id:
            mark.id, mark.until = "", 0.0
        followers.unique = ""
        self._rows.changes.released.append(task_id)

    def ended(self, call: Call, returned_at: float) -> None:
        """Count off one try. After the last, its followers may go.

        `returned_at` is when its function did. It is 0 if it has expired, and else infinite if it never did.
        """
        followers = self._rows.get(key := FOLLOWERS + call.id, Line)
        followers.tries = max(followers.tries - 1, 0)
        if followers.tries:
            return
        self.free_key(call.id)
        followers.leader, followers.returned_at = call.id, returned_at
        quiet, followers.quiet = followers.quiet, None
        if quiet and quiet.merge and is_unserved(quiet, followers):
            self.arrive(quiet, quiet.merge)
        elif quiet:
            self._rows.changes.deleted.append(quiet.message)
        self._lines.place(key, followers)


def is_unserved(call: Call, followers: Line) -> bool:
    """Whether a call must run after all, since its leader has expired, or had returned before it was sent.

    A leader keeps its key until it is settled, though its result shows, and its chain goes on, before that.
    """
    return not followers.returned_at or (call.number > followers.granted and call.at >= followers.returned_at)


def _when_sent(call: Call) -> tuple[float, int]:
    return call.merge.sent_at if call.merge else 0.0, call.number
