"""Gates, and the waitlists in which lines wait for them.

A waitlist whose gates are all open has a ticket in its queue's ready list. So whoever frees a place only
lists a waitlist, however many lines wait there, and which of them goes is decided when a worker has room.

The worker that frees a place could always take it again at once. So where waitlists share a gate, one that a
worker has come for in vain claims the next place.
"""

from __future__ import annotations

import math

from potatoq.core.flow.declarations import Declarations
from potatoq.core.flow.lists import Lists
from potatoq.core.flow.records import (
    TIMERS,
    Gate,
    Group,
    Node,
    Terms,
    Ticket,
    Timer,
    Timers,
    Turn,
    Waitlist,
)
from potatoq.core.flow.rows import Rows

_TICKS = 512  # in a rate's period. A start is rounded up to one, so a gate stays small whatever its rate.
_CLAIM_LASTS = 0.5  # seconds for which a free place is kept


def ready_list(queue: str) -> str:
    return f"h:{queue}"


def rows_of(terms: Terms) -> list[str]:
    """Those that a call on these terms may need."""
    waitlists = [ready_list(terms.queue), *[group.waitlist(terms.queue) for group in terms.groups]]
    turns = [f"t:{waitlist}|{terms.rank}|{terms.tenant}" for waitlist in waitlists] if terms.tenant else ()
    return [*waitlists, *turns, *[f"g:{rule}|{group.key}" for group in terms.groups for rule in group.rules]]


class Waitlists:
    def __init__(self, rows: Rows, now: float) -> None:
        self._rows, self._root, self._now = rows, rows.root, now
        self.tickets = Lists(rows, Node[Ticket], 32)
        self.timers = Lists(rows, Node[Timer], 64)
        self.declarations = Declarations(rows, now)
        self._left: tuple[str, Waitlist] | None = None
        self._unclaimed: list[str] = []  # gates to review once the line that had claimed them has gone

    def set_timer(self, row: str, at: float) -> int:
        number = self._rows.next_number()
        self.timers.add(self._rows.get(TIMERS, Timers).list, Timer(at, number, row))
        self._root.wakes_at = min(self._root.wakes_at, at)
        return number

    def shut(self, group: Group, queue: str, rank: int, first: int = 0) -> str | None:
        """The first of its rules, from that index, that has no place for a call of this queue and rank."""
        for index in range(first, len(group.rules)):
            gate = self._rows.get(f"g:{(rule := group.rules[index])}|{group.key}", Gate)
            size, taken = self.declarations.size(group, index), gate.held
            if gate.starts:
                taken += self._recent_starts(gate, size.period)
            if gate.claim and gate.claim[1] <= rank and gate.claim[0] != group.waitlist(queue):
                taken += 1
            if taken >= size.places:
                return rule
        return None

    def _recent_starts(self, gate: Gate, period: float) -> int:
        if gate.period not in (period, 0.0):
            gate.starts = [
                (min(until - gate.period, self._now) + period, count) for until, count in gate.starts
            ]
        gate.period = period
        while gate.starts and gate.starts[0][0] <= self._now:
            gate.started -= gate.starts.pop(0)[1]
        return gate.started

    def hold(self, terms: Terms) -> None:
        for group in terms.groups:
            for rule in group.rules:
                self._rows.get(f"g:{rule}|{group.key}", Gate).held += 1

    def free(self, terms: Terms, limits: bool, rates: bool, has_started: bool) -> None:
        """Give up a call's places under limits, rates or both. A start keeps a rate's for its period."""
        for group in terms.groups:
            for index, size in enumerate(group.sizes):
                if rates if size.period else limits:
                    gate = self._rows.get(key := f"g:{group.rules[index]}|{group.key}", Gate)
                    gate.held -= 1
                    if size.period and has_started:
                        self._count_start(gate, self.declarations.size(group, index).period)
                    self.review(key, gate)

    def _count_start(self, gate: Gate, period: float) -> None:
        tick = period / _TICKS
        until = math.ceil((self._now + period) / tick) * tick
        gate.started = self._recent_starts(gate, period) + 1
        if gate.starts and gate.starts[-1][0] >= until:
            gate.starts[-1] = gate.starts[-1][0], gate.starts[-1][1] + 1
        else:
            gate.starts.append((until, 1))

    def review(self, key: str, gate: Gate) -> None:
        """List the waitlists that this gate no longer keeps shut."""
        for name in gate.waitlists:
            self.offer(name, self._rows.get(name, Waitlist))
        self._watch(key, gate)

    def wake(self, key: str) -> None:
        gate = self._rows.get(key, Gate)
        if gate.wakes_at <= self._now:
            gate.starts = [each for each in gate.starts if each[0] > self._now]
            gate.started, gate.wakes_at = sum(count for _, count in gate.starts), 0.0
            self.review(key, gate)

    def _watch(self, key: str, gate: Gate) -> None:
        """Have a rate's gate reviewed when a place comes free that is waited for, or else when all have."""
        if gate.starts:
            at = gate.starts[0 if gate.waitlists else -1][0]
            if not 0 < gate.wakes_at <= at:
                gate.wakes_at = at
                self.set_timer(key, at)

    def has_lines(self, group: Group, queue: str) -> bool:
        return bool(self._rows.get(group.waitlist(queue), Waitlist))

    def join(self, row: str, terms: Terms, group: Group | None) -> int:
        """Have a line wait for these gates, or with none for a slot. Returns its ticket's number."""
        if group is None:
            return self._list(terms.queue, row, terms.rank, terms.tenant, terms.weight)
        waitlist = self._rows.get(key := group.waitlist(terms.queue), Waitlist)
        is_left = bool(self._left and self._left[1] is waitlist)
        if not (is_left or waitlist):
            waitlist.queue, waitlist.group = terms.queue, group
            for rule in group.rules:
                self._rows.get(f"g:{rule}|{group.key}", Gate).waitlists.append(key)
        number = self._push(key, waitlist, row, terms.rank, terms.tenant, terms.weight)
        if not is_left:
            self.offer(key, waitlist)
        return number

    def offer(self, key: str, waitlist: Waitlist) -> None:
        """List a waitlist if its gates are open, and it is not listed yet at the rank of its first line."""
        if not (waitlist and (group := waitlist.group)):
            return
        first = self.tickets.first(waitlist.tickets)
        if rule := self.shut(group, waitlist.queue, first.rank):
            self._watch(gate := f"g:{rule}|{group.key}", self._rows.get(gate, Gate))
            if waitlist.claims_until == math.inf:
                self._claim(key, waitlist, group)
            if len(group.rules) == 1 or not self._is_passed_over(waitlist, group, first.rank):
                return
        elif waitlist.claims_until == math.inf:
            waitlist.claims_until = self._now + _CLAIM_LASTS
            self.set_timer(key, waitlist.claims_until)
        if first.rank < waitlist.rank or not waitlist.ticket:
            waitlist.ticket = self._list(waitlist.queue, key, first.rank, first.tenant, first.weight)
            waitlist.rank = first.rank

    def _is_passed_over(self, waitlist: Waitlist, group: Group, rank: int) -> bool:
        """Whether each of its gates has been open for others, though never all at once."""
        if waitlist.claims_until or not self._is_shared(group):
            return False
        for index, rule in enumerate(group.rules):
            waitlist.opened |= (self.shut(group, waitlist.queue, rank, index) != rule) << index
        if has_all := waitlist.opened == (1 << len(group.rules)) - 1:
            waitlist.opened = 0
        return has_all

    def _gates(self, group: Group) -> dict[str, Gate]:
        return {key: self._rows.get(key, Gate) for rule in group.rules if (key := f"g:{rule}|{group.key}")}

    def _is_shared(self, group: Group) -> bool:
        return any(len(gate.waitlists) > 1 for gate in self._gates(group).values())

    def _claim(self, key: str, waitlist: Waitlist, group: Group) -> None:
        """All of its gates or none, so that no two waitlists wait for each other.

        But while some are sure to stay shut, it claims only those, so that the others are not left idle.
        """
        gates, dropped = self._gates(group), []
        wanted = [name for index, name in enumerate(gates) if self._stays_shut(group, index)] or list(gates)
        claims = [claim for name in wanted if (claim := gates[name].claim)]
        if any(other != key and rank <= waitlist.rank for other, rank in claims):
            wanted = []
        waitlist.claims_until = math.inf if wanted else 0.0
        for name, gate in gates.items():
            if name in wanted:
                gate.claim = key, waitlist.rank
            elif gate.claim and gate.claim[0] == key:
                gate.claim = None
                dropped.append(name)
        for name in dropped:
            self.review(name, gates[name])

    def _stays_shut(self, group: Group, index: int) -> bool:
        starts = self._rows.get(f"g:{group.rules[index]}|{group.key}", Gate).starts
        taken = sum(count for until, count in starts if until > self._now + _CLAIM_LASTS)
        return taken >= self.declarations.size(group, index).places

    def _drop_claims(self, key: str, waitlist: Waitlist, group: Group) -> None:
        waitlist.claims_until = 0.0
        for name, gate in self._gates(group).items():
            if gate.claim and gate.claim[0] == key:
                gate.claim = None
                self._unclaimed.append(name)

    def end_claims(self, key: str) -> None:
        """No worker has come for the places that were kept."""
        waitlist = self._rows.get(key, Waitlist)
        if waitlist.group and 0 < waitlist.claims_until <= self._now:
            self._drop_claims(key, waitlist, waitlist.group)
            self.offer_again()

    def next_line(self, queue: str) -> Ticket | None:
        """Use one ticket of a queue's ready list, and return the line's ticket that it leads to, if any."""
        ready = self._rows.get(ready_list(queue), Waitlist)
        ticket = self._pop(ready_list(queue), ready)
        if not ready:
            self._root.ready.remove(queue)
        if not ticket.row.startswith("h:"):
            return ticket
        waitlist = self._rows.get(key := ticket.row, Waitlist)
        if waitlist.ticket != ticket.number or not (group := waitlist.group):
            return None
        waitlist.ticket = 0
        self._left = key, waitlist
        if self.shut(group, queue, waitlist.rank):
            if self._is_shared(group):
                self._claim(key, waitlist, group)
            return None
        if waitlist.claims_until:
            self._drop_claims(key, waitlist, group)
        waitlist.opened = 0
        return self._pop(key, waitlist)

    def offer_again(self) -> None:
        """Offer the waitlist that `next_line` last led through, now that its line has taken its places."""
        if self._left:
            (key, waitlist), self._left = self._left, None
            if waitlist:
                self.offer(key, waitlist)
            elif waitlist.group:
                for name, gate in self._gates(waitlist.group).items():
                    gate.waitlists.remove(key)
                    self._watch(name, gate)
        while self._unclaimed:
            self.review(key := self._unclaimed.pop(), self._rows.get(key, Gate))

    def _list(self, queue: str, row: str, rank: int, tenant: str, weight: float) -> int:
        waitlist = self._rows.get(key := ready_list(queue), Waitlist)
        if not waitlist:
            self._root.ready.append(queue)
        return self._push(key, waitlist, row, rank, tenant, weight)

    def _push(self, key: str, waitlist: Waitlist, row: str, rank: int, tenant: str, weight: float) -> int:
        now, number = waitlist.now.get(rank, 0.0), self._rows.next_number()
        if tenant:
            turn = self._rows.get(f"t:{key}|{rank}|{tenant}", Turn)
            last = turn.last = max(now, turn.last) + 1 / weight
        else:
            last = waitlist.last[rank] = max(now, waitlist.last.get(rank, 0.0)) + 1
        self.tickets.add(waitlist.tickets, Ticket(rank, last, number, row, tenant, weight))
        return number

    def _pop(self, key: str, waitlist: Waitlist) -> Ticket:
        ticket = self.tickets.pop(waitlist.tickets)
        waitlist.now[ticket.rank] = ticket.turn
        if ticket.tenant:
            turn = self._rows.get(f"t:{key}|{ticket.rank}|{ticket.tenant}", Turn)
            if turn.last <= ticket.turn:
                turn.last = 0.0
        return ticket
