"""Settling what one dead holder held."""

from __future__ import annotations

import functools
import logging
import math
from contextlib import suppress

from potatoq.core.flow.holdings import FlowHoldings
from potatoq.core.recovery.evidence import DeadHolder, divide
from potatoq.core.run.accounts import Accounts
from potatoq.core.run.calls import Again, Call, Dead, Report, add_fate
from potatoq.core.run.context import Disowned, WorkerContext
from potatoq.core.run.journal import Record
from potatoq.core.run.lost import LostMessage, LostTasks
from potatoq.core.run.revocations import WHOLE_HOLDER, Revocations, fence_key
from potatoq.core.states import SUCCESS
from potatoq.core.storage.ports.queues import Delivery, Holding, Requeue, Settlement

logger = logging.getLogger("celery.worker")

ATTEMPT_LASTS = 4.0  # seconds, after which other dead holders get their share of the time
_SETTLE_EVERY = 0.25
_LEFT_TO_OTHERS_FOR = 600.0  # a started task that this worker does not have
_FENCE_KEPT_FOR = 24 * 3600.0  # at least
_CENTURY = 100 * 365 * 86400.0

_CLAIM_LASTS = 10.0  # so that another worker takes over from one that dies
_CLAIM_RENEWED_AFTER = 1.0

_MOST_READERS = 3
_READING_SPACING = 3600.0


class Claim:
    """One worker's sole right to settle for a dead holder. Two at once would both call errbacks."""

    def __init__(self, context: WorkerContext, holder_id: str) -> None:
        self._clock, self._limits = context.clock, context.app.broker.limits
        self._key = f"recover:{holder_id}"
        self._taken_at = -math.inf

    @property
    def is_held(self) -> bool:
        return self._clock() < self._taken_at + _CLAIM_LASTS

    def take(self) -> bool:
        """Take it or renew it. False if another worker has it."""
        now = self._clock()
        if now < self._taken_at + _CLAIM_RENEWED_AFTER:
            return True
        if self._limits.acquire(self._key, _CLAIM_RENEWED_AFTER / 10 if self.is_held else _CLAIM_LASTS):
            return False
        self._taken_at = now
        return self.is_held


class Rescue:
    """The recovery of one holder. It may take many attempts, and any worker may take it over at any step."""

    def __init__(
        self, context: WorkerContext, revocations: Revocations, accounts: Accounts, holder_id: str
    ) -> None:
        self._context, self._clock, self._broker = context, context.clock, context.app.broker
        self._revocations, self._accounts, self._holder_id = revocations, accounts, holder_id
        self._holdings = FlowHoldings(self._broker, context.app.tasks)
        self._lost_tasks = LostTasks(context, revocations)
        self._claim = Claim(context, holder_id)
        self._left_to_others: set[int] = set()
        self._patient_until = self._clock() + _LEFT_TO_OTHERS_FOR

    def attempt(self, holder: DeadHolder) -> bool:
        """Returns whether all is settled. Raises StorageError, or Disowned if another worker took over."""
        if (holding := self._shut_out(holder)) is None:
            return False
        has_grants = self._holdings.has_grants(holder.id)
        if not (has_grants or holding.deliveries):
            self._holdings.settle(holder.id, Settlement())  # so that the broker forgets it
            return True
        if self._clock() > self._patient_until:
            self._left_to_others.clear()
        if (self._left_to_others and self._held_seqs() <= self._left_to_others) or not self._claim.take():
            return False
        # Its messages in the broker show only once its grants under flow rules are settled.
        return self._settle_all(holder) and (not has_grants or self.attempt(holder))

    def _shut_out(self, holder: DeadHolder) -> Holding | None:
        """What it holds in the broker, once it can start nothing more. None if it is alive after all."""
        holding = self._broker.holdings.of(holder.id)
        needs_fence = holder.verdict and not holder.is_of_format_1
        if needs_fence and holder.id not in self._revocations.fenced and not holder.seems_alive(holding):
            # It renews its lease and then looks for a fence, so one of us sees what the other has done.
            self._fence([WHOLE_HOLDER])
            holding = self._broker.holdings.of(holder.id)
        return None if holder.seems_alive(holding) else holding

    def _settle_all(self, holder: DeadHolder) -> bool:
        # Read anew, since the worker that had the claim before may have settled or fenced some.
        self._revocations.refresh()
        holding = self._holding()
        record = holder.read_journal(holding, self._context.journal_folders)
        record.finished |= dict.fromkeys(self._holdings.moved_in(holder.id))
        held = divide(holding.deliveries, record, self._revocations.fenced.get(holder.id, frozenset()))

        self._settle(Settlement(requeued=list(map(Requeue, held.unstarted))))
        self._keep_outcomes(held.finished, record)
        lost = {each.seq: LostMessage(each) for each in held.started}
        if self._clock() <= self._patient_until:
            self._left_to_others = {seq for seq, each in lost.items() if self._is_of_unknown_task(each)}
        seqs = [seq for seq in lost if seq not in self._left_to_others]
        if holder.verdict and seqs:
            self._fence(seqs)
            still_held = self._held_seqs()
            seqs = [seq for seq in seqs if seq in still_held]
        return self._report_lost([lost[seq] for seq in seqs], record) and not self._left_to_others

    def _keep_outcomes(self, finished: list[Delivery], record: Record) -> None:
        """Settle finished calls, first storing the results that only the journal may have."""
        found = [(self._call(each), result) for each in finished if (result := record.finished[each.seq])]
        if found:
            self._context.app.backend.store_encoded([(call.id, result) for call, result in found])
        for call, _ in found:
            self._accounts.tell_scheduler(call, Report(SUCCESS))
        self._settle(Settlement(done=finished))

    def _report_lost(self, lost: list[LostMessage], record: Record) -> bool:
        """Returns whether there was time for all. What is reported is settled, so that no hook runs twice."""
        began = settled_at = self._clock()
        settlement = Settlement()
        try:
            for each in lost:
                if self._clock() > began + ATTEMPT_LASTS:
                    return False
                report = self._examine(each, record)
                call = each.call
                self._accounts.tell_scheduler(call, report)
                self._accounts.ended(call, report)
                add_fate(settlement, call, report.fate if isinstance(report.fate, Again | Dead) else None)
                if self._clock() > settled_at + _SETTLE_EVERY:
                    self._settle(settlement)
                    settlement, settled_at = Settlement(), self._clock()
        finally:
            self._settle(settlement)
        return True

    def _examine(self, lost: LostMessage, record: Record) -> Report:
        seq, tasks = lost.delivery.seq, self._lost_tasks
        confirm = functools.partial(self._confirm_claim, seq)
        confirm()
        if lost.may_be_fatal_to_read and (
            report := tasks.refuse_to_read(lost, self._readers(seq), _MOST_READERS)
        ):
            return report
        return tasks.examine(lost, record.death, confirm, is_certain=record.shows_running(seq))

    def _confirm_claim(self, seq: int) -> None:
        """Raises Disowned if another worker may have reported this task while the claim had lapsed."""
        if not ((self._claim.is_held or seq in self._held_seqs()) and self._claim.take()):
            raise Disowned

    def _readers(self, seq: int) -> int:
        """How many processes have read this message without settling it, its holder among them.

        A rescuer that dies in decoding cannot add to the header that counts deaths. So each books a turn in
        the broker before it reads, and the wait for that turn tells how many came before.
        """
        wait = self._broker.limits.reserve(f"read:{self._holder_id}:{seq}", _READING_SPACING)
        return 1 + round(wait / _READING_SPACING)

    def _is_of_unknown_task(self, lost: LostMessage) -> bool:
        return lost.request.task is not None and lost.request.task not in self._context.app.tasks

    def _call(self, delivery: Delivery) -> Call:
        finished = LostMessage(delivery)
        with suppress(Exception):  # its headers will do
            finished.decode(self._lost_tasks.reader)
        return finished.call

    def _holding(self) -> Holding:
        return self._holdings.of(self._holder_id)

    def _held_seqs(self) -> set[int]:
        return {each.seq for each in self._holding().deliveries}

    def _fence(self, seqs: list[int]) -> None:
        """Tell a holder that may only be frozen that these messages are no longer its own."""
        # Fences are revocations, and adding one drops every revocation that is older than `keep`.
        keep = max(self._context.app.settings.revoke_expires or _CENTURY, _FENCE_KEPT_FOR)
        self._broker.revocations.add([fence_key(self._holder_id, seq) for seq in seqs], keep)

    def _settle(self, settlement: Settlement) -> None:
        if settlement:
            self._context.persist(self._holdings.settle, self._holder_id, settlement)
        if settlement.requeued:
            logger.info("Put back %d tasks that a dead worker held.", len(settlement.requeued))
