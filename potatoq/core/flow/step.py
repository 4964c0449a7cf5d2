"""What can happen to calls, as changes to the records. It is a function of them and of the time, with no I/O.

A call is in a line or in a holder's grant, and only a grant has places. One step moves a call and its places
together, so no failure can leave a place without a call that will free it.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence, Set

from msgspec.structs import replace

from potatoq.core.flow.lines import ALONE, FOLLOWERS, IsRevoked, Lines, is_revoked, merge_rows
from potatoq.core.flow.merging import Merging, is_unserved
from potatoq.core.flow.records import (
    OUTDATED,
    TIMERS,
    Call,
    Gate,
    Grant,
    Holdings,
    Line,
    Mark,
    Page,
    Submission,
    Timer,
    Timers,
    Waitlist,
)
from potatoq.core.flow.rows import Rows
from potatoq.core.flow.waitlists import Waitlists, ready_list
from potatoq.core.flow.watermarks import Watermarks
from potatoq.core.storage.ports.queues import MAX_BATCH_BYTES, Delivery, Holder

_FIRST = -math.inf  # the place of a retry under `Ordered`
_FEW = 24  # calls from one line, for which reading its next pages together saves nothing
_PAGE = 32  # seqs
MOST_WORK = 2000  # timers, and tickets that lead to no call, in one step
_MOST_SKEW = 30.0  # seconds by which a sender's clock is believed to be ahead, so that its order holds
_SERIALS_REMEMBERED_FOR = 3600.0
_MOVES_REMEMBERED_FOR = 7 * 86400.0  # those of a worker that died before it told the broker


class Step:
    def __init__(self, rows: Rows, now: float, covers: IsRevoked | None = None) -> None:
        self.rows, self.root, self.now = rows, rows.root, now
        self._waitlists = Waitlists(rows, now)
        self._lines = Lines(rows, self._waitlists, now, covers)
        self.declarations = self._waitlists.declarations
        self._merging = Merging(rows, self._lines, now)
        self.watermarks = Watermarks(rows, self._lines, now)

    # Arrivals

    def read_mail(self, submissions: Sequence[Submission]) -> None:
        calls = [call for submission in submissions for call in submission.calls]
        self._load_for(calls, [f"s:{each.sender}" for each in submissions if each.sender], adds=True)
        for submission in submissions:
            if submission.sender:
                mark = self._remember(f"s:{submission.sender}", _SERIALS_REMEMBERED_FOR)
                if submission.serial <= mark.serial:  # sent again, after a reply was lost
                    for call in submission.calls:
                        self._merging.drop_repeat(call)
                    continue
                mark.serial = submission.serial
            at = self.root.arrived_at = max(self.root.arrived_at, submission.at)
            for call in submission.calls:
                call.at, call.number = at, self.rows.next_number()
                (self._add_sequel if submission.are_sequels else self._add)(call)
            if submission.revoked:
                self._revoke(submission.revoked)

    def move_in(self, holder_id: str, arrivals: Sequence[tuple[str, Call, Delivery]]) -> None:
        """Add calls from the broker's queues, by a mark that stays until `forget`, with their messages."""
        marks = [f"s:{holder_id}", *[f"e:{name}" for name, _, _ in arrivals]]
        self._load_for([call for _, call, _ in arrivals], marks, adds=True)
        own = self._remember(f"s:{holder_id}", _MOVES_REMEMBERED_FOR)
        own.moved.update({name: delivery.seq for name, _, delivery in arrivals})
        for name, call, delivery in arrivals:
            if not (mark := self.rows.get(f"e:{name}", Mark)):
                mark.until = math.inf
                self.rows.changes.rows[call.message], call.number = delivery.payload, self.rows.next_number()
                if call.needs_order and call.due <= self.now:
                    call.at = min(max(call.at, call.due), self.now + _MOST_SKEW)
                    self.watermarks.hold_back(call)
                else:
                    call.at = min(call.at, self.now)
                self._add(call)

    def forget(self, sender: str, names: Sequence[str]) -> None:
        """The broker no longer has these messages, which were moved in."""
        self.rows.load([f"s:{sender}", *[f"e:{name}" for name in names]])
        own = self.rows.get(f"s:{sender}", Mark)
        for name in names:
            own.moved.pop(name, None)
            self.rows.get(f"e:{name}", Mark).until = 0.0

    def _remember(self, key: str, seconds: float) -> Mark:
        mark = self.rows.get(key, Mark)
        if not mark:
            self._waitlists.set_timer(key, self.now + seconds)
        mark.until = self.now + seconds
        return mark

    def _load_for(self, calls: list[Call], more: Iterable[str] = (), adds: bool = False) -> None:
        merges = [key for call in calls if call.merge for key in merge_rows(call)]
        self._lines.load_for(calls, [*more, *merges], adds)

    def _add(self, call: Call) -> None:
        if call.merge:
            self._merging.arrive(call, call.merge)
        else:
            self._lines.add(call)

    def _add_sequel(self, call: Call) -> None:
        """The next try keeps the place and the key of the one before."""
        if call.merge:
            self._merging.lead(call)
            if call.merge.seconds:
                return self._merging.wait_as_newest(call)
        running = self.rows.get(call.line, Line).running
        if is_first := bool(running and running.id == call.id):
            call.at = _FIRST
            mark = self.rows.get(f"r:{call.id}", Mark)
            mark.until, mark.id, mark.serial = math.inf, call.line, call.number
        return self._lines.add(call, is_first)

    def _revoke(self, task_ids: list[str]) -> None:
        """Free others from waiting for one that has a unique key, or is first in order until its retry."""
        self.rows.load([prefix + each for each in task_ids for prefix in (FOLLOWERS, "r:")])
        for task_id in task_ids:
            self._merging.free_key(task_id)
        self.revoke_firsts([self.rows.get(f"r:{each}", Mark).id for each in task_ids], set(task_ids))

    def revoke_firsts(self, lines: Sequence[str], revoked: Set[str]) -> None:
        """Stop waiting for the first call of each of these lines, if its id or a stamp is revoked."""
        self._lines.load_firsts(lines := list(filter(None, lines)))
        for key in lines:
            if (line := self.rows.get(key, Line)).count:
                call = self._lines.calls.first(line.calls)
                if is_revoked(call, revoked.__contains__):
                    self._lines.push(key, line, replace(self._lines.pop(key, line), expires=0.0))
                    self._lines.place(key, line)

    # Time

    def pass_time(self) -> None:
        if self.root.wakes_at > self.now:
            return
        timers, lists = self.rows.get(TIMERS, Timers).list, self._waitlists.timers
        due = lists.take_up_to(timers, Timer(self.now, 2**63, ""), MOST_WORK)
        self._load_around([each.row for each in due])
        for timer in due:
            if timer.row.startswith("g:"):
                self._waitlists.wake(timer.row)
            elif timer.row.startswith("h:"):
                self._waitlists.end_claims(timer.row)
            elif timer.row.startswith("s:"):
                if (mark := self.rows.get(timer.row, Mark)).until > self.now:
                    self._waitlists.set_timer(timer.row, mark.until)
                else:
                    mark.until, mark.serial = 0.0, 0
                    self.forget(timer.row.removeprefix("s:"), list(mark.moved))
            elif (line := self.rows.get(timer.row, Line)).ticket == timer.number:
                line.wakes_at = 0.0
                self._lines.place(timer.row, line)
        self.root.wakes_at = lists.first(timers).at if timers else math.inf

    def review(self, keys: Sequence[str]) -> None:
        """Let in what these gates now have room for, or let go of these lines if their rules are retired."""
        self._load_around(keys := [key for key in keys if not key.startswith((ALONE, FOLLOWERS))])
        for key in keys:
            if key.startswith("g:"):
                self._waitlists.review(key, self.rows.get(key, Gate))
                continue
            line = self.rows.get(key, Line)
            if line.count and self._lines.discard(key, self._lines.calls.first(line.calls)):
                self._lines.place(key, line)

    def _load_around(self, keys: Sequence[str], calls: int = 1) -> None:
        """Read ahead these rows, and those that they lead to."""
        rows = self.rows
        rows.load(keys)
        waitlists = [name for key in keys if key.startswith("g:") for name in rows.get(key, Gate).waitlists]
        waitlists += [key for key in keys if key.startswith("h:")]
        rows.load(waitlists)
        lines, share = [key for key in keys if key.startswith("l:")], calls // (len(keys) or 1) + 1
        for waitlist in (rows.get(key, Waitlist) for key in waitlists):
            lines += [each.row for each in self._waitlists.tickets.front(waitlist.tickets, share)]
        self._lines.load_firsts(lines)
        if (share := calls // (len(lines) or 1)) > _FEW:
            for key in lines:
                self._lines.calls.front(rows.get(key, Line).calls, share)

    # Holders

    def take(self, holder: Holder, queues: Sequence[str], limit: int, first_seq: int) -> list[Grant]:
        """Grant up to `limit` deliveries, from each queue in turn."""
        grants: list[Grant] = []
        names, size, misses = deque(each for each in queues if each in self.root.ready), 0, 0
        loaded = dict.fromkeys(names, 0)
        while names and len(grants) < limit and size < MAX_BATCH_BYTES and misses < MOST_WORK:
            if not loaded[queue := names[0]]:
                loaded[queue] = self._load_front(queue, limit - len(grants) + misses)
            loaded[queue] -= 1
            if grant := self._next(queue):
                grants.append(grant)
                size += sum([call.size for call in grant.calls])
                names.rotate(-1)
            else:
                misses += 1
            if queue not in self.root.ready:
                names.remove(queue)
        self.hold(holder, grants, first_seq)
        return grants

    def _load_front(self, queue: str, count: int) -> int:
        tickets = self._waitlists.tickets.front(self.rows.get(ready_list(queue), Waitlist).tickets, count)
        self._load_around([each.row for each in tickets], count)
        return count

    def _next(self, queue: str) -> Grant | None:
        grant, ticket = None, self._waitlists.next_line(queue)
        if ticket and (line := self.rows.get(ticket.row, Line)).ticket == ticket.number:
            grant = self._lines.grant(ticket.row, line)
        self._waitlists.offer_again()
        if grant and line.leader and (original := grant.calls[0].original) and is_unserved(original, line):
            self._add(original)
            return None
        return grant

    def hold(self, holder: Holder, grants: list[Grant], first_seq: int) -> None:
        if not grants:
            return
        holdings = self.rows.get(f"w:{holder.id}", Holdings)
        holdings.worker, holdings.info, holdings.last_seq = (
            holder.worker,
            holder.info,
            first_seq + len(grants) - 1,
        )
        self.rows.load([key for each in grants if each.calls[0].merge for key in merge_rows(each.calls[0])])
        for seq, grant in enumerate(grants, first_seq):
            if (number := seq // _PAGE) not in holdings.pages[-1:]:
                holdings.pages.append(number)
                self.rows.add(f"w:{holder.id}:{number}", Page())
            self.rows.get(f"w:{holder.id}:{number}", Page).grants[seq] = grant
            if (call := grant.calls[0]).merge:
                self._merging.granted(call, call.merge)

    def held(self, holder_id: str, seqs: Iterable[int] | None = None) -> dict[int, Grant]:
        """Those of these that the holder has, or all."""
        numbers = None if seqs is None else {seq // _PAGE for seq in seqs}
        self.rows.load([f"w:{holder_id}", *[f"w:{holder_id}:{number}" for number in numbers or ()]])
        pages = self.rows.get(f"w:{holder_id}", Holdings).pages
        self.rows.load(
            keys := [f"w:{holder_id}:{each}" for each in pages if numbers is None or each in numbers]
        )
        grants = {seq: grant for key in keys for seq, grant in self.rows.get(key, Page).grants.items()}
        if seqs is not None:
            grants = {seq: grants[seq] for seq in seqs if seq in grants}
        self._load_for(calls := [grant.calls[0] for grant in grants.values()])
        self._lines.load_firsts([call.line for call in calls if call.terms.order])
        return grants

    def started(self, grant: Grant) -> None:
        if not (grant.has_started or grant.discard):
            grant.has_started = True
            self._waitlists.free(grant.calls[0].terms, limits=False, rates=True, has_started=True)

    def end(self, holder_id: str, seq: int, has_started: bool, returned_at: float) -> None:
        grant = self._release(holder_id, seq, has_started)
        self.drop(grant.calls, 0.0 if grant.discard == "expired" else returned_at)
        self._let_next_go(grant)

    def drop(self, calls: list[Call], returned_at: float = math.inf) -> None:
        """End calls that are in no line and have no places."""
        for call in calls:
            self.rows.changes.deleted.append(call.message)
            if call.at == _FIRST and (mark := self.rows.get(f"r:{call.id}", Mark)).serial == call.number:
                mark.until = 0.0
            if call.merge:
                self._merging.ended(call, returned_at)

    def put_back(self, holder_id: str, seq: int, has_started: bool, due: float = 0.0) -> None:
        grant = self._release(holder_id, seq, has_started)
        for call in grant.calls:
            call.due, call.put_off_until = due or call.due, due
            if call.merge and call.merge.seconds:
                call.merge = replace(call.merge, eta=max(call.merge.eta, due))
                self._merging.wait_as_newest(call)
            elif call.leader and (followers := self.rows.get(FOLLOWERS + call.leader, Line)).tries:
                self._lines.push(FOLLOWERS, followers, call)
            else:
                self._lines.add(call, keeps_place=bool(call.terms.order))
        self._let_next_go(grant)

    def run_follower(self, holder_id: str, seq: int, original: Call) -> None:
        """Its leader has left no outcome."""
        self._release(holder_id, seq, has_started=False)
        self._add(original)

    def refile(self, holder_id: str, seq: int, calls: Sequence[tuple[Call, bytes]]) -> None:
        """Have a grant's calls wait again under other rules. They keep their places and followers."""
        grant = self._release(holder_id, seq, has_started=False)
        self._load_for([call for call, _ in calls], adds=True)
        for index, (call, message) in enumerate(calls):
            old = grant.calls[index] if index < len(grant.calls) else None  # a retried batch is one call
            first = old or grant.calls[0]
            call.at = -first.number if first.at == _FIRST else first.at  # behind only a later retry
            call.number = old.number if old else self.rows.next_number()
            call.was_queued = first.was_queued
            if old and old.merge:
                call.merge, old.merge = replace(old.merge, seconds=0.0), None
            self.rows.changes.rows[call.message] = message
            self._lines.add(call, keeps_place=bool(call.terms.order))
        self.drop(grant.calls)
        self._let_next_go(grant)

    def _release(self, holder_id: str, seq: int, has_started: bool) -> Grant:
        page = self.rows.get(f"w:{holder_id}:{seq // _PAGE}", Page)
        grant = page.grants.pop(seq)
        if not page.grants:
            self.rows.get(f"w:{holder_id}", Holdings).pages.remove(seq // _PAGE)
        if not grant.discard:
            self._waitlists.free(grant.calls[0].terms, True, not grant.has_started, has_started)
        return grant

    def _let_next_go(self, grant: Grant) -> None:
        if (call := grant.calls[0]).terms.order and grant.discard in ("", OUTDATED):
            line = self.rows.get(call.line, Line)
            line.running = None
            self._lines.place(call.line, line)

    def renew(self, holder_id: str, lease: float | None) -> None:
        """List a holder for as long as it has something. Without `lease`, keep the one that it has."""
        if not self.rows.get(f"w:{holder_id}", Holdings):
            self.root.holders.pop(holder_id, None)
        elif lease is not None:
            self.root.holders[holder_id] = self.now + lease

    # By hand

    def remove(self, keys: Sequence[str], is_wanted: Callable[[Call], bool], most: int) -> list[Call]:
        """Take up to `most` calls out of these lines. The caller must `drop` or `hold` them."""
        self._load_around(keys, most)
        removed: list[Call] = []
        for key in keys:
            line, kept, before = self.rows.get(key, Line), list[Call](), len(removed)
            while line.count and len(removed) < most:
                call = self._lines.pop(key, line)
                (removed if is_wanted(call) else kept).append(call)
                if kept and not (call.terms.order or key.startswith(FOLLOWERS)):  # the rest is like it
                    break
            for call in removed[before:] if key.startswith(FOLLOWERS) else ():
                call.leader = key.removeprefix(FOLLOWERS)  # in case it is put back
            for call in kept:
                self._lines.push(key, line, call)
            if len(removed) > before:
                self._lines.place(key, line)
        self._load_for(removed)
        return removed

    def next_sent_at(self, queue: str) -> float | None:
        """When one of the next calls that a queue's workers could take was sent."""
        tickets, times = self._waitlists.tickets, []
        self._load_front(queue, _FEW)
        for ticket in tickets.front(self.rows.get(ready_list(queue), Waitlist).tickets, _FEW):
            if ticket.row.startswith("h:") and (waitlist := self.rows.get(ticket.row, Waitlist)):
                ticket = tickets.first(waitlist.tickets)
            if ticket.row.startswith("l:") and (line := self.rows.get(ticket.row, Line)).count:
                call = self._lines.calls.first(line.calls)
                times.append(max(call.at, min(call.due, self.now)))
        return min([each for each in times if each > 0], default=None)
