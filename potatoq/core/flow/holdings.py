"""What holders have from flow control, for recovery."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

from potatoq.core.flow import backlog, deliveries
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.policy import ordered_tasks
from potatoq.core.flow.records import Holdings, Mark
from potatoq.core.storage.ports import Broker
from potatoq.core.storage.ports.queues import Holder, Holding, Lease, Settlement


class FlowHoldings:
    """A holder's grants are shown first, and the broker's messages only once those are settled.

    That is because the broker forgets a holder, and its journal, as soon as it has none of its own. Should it
    forget one that still has grants, `expiring` lists that one all the same, in an app that has rules.
    """

    def __init__(self, broker: Broker, tasks: Mapping[str, backlog.Task]) -> None:
        self._broker, self._inner = broker, broker.holdings
        self._ledger = Ledger(store) if (store := backlog.store_in_use(broker, tasks)) else None
        self._has_rules = bool(policies := backlog.policies(tasks))
        self._has_readers = bool(ordered_tasks(policies))

    @property
    def folder(self) -> Path | None:
        return self._inner.folder

    def expiring(self, within: float) -> list[Lease]:
        if not (self._ledger and self._has_rules):
            return self._inner.expiring(within)
        now, root, _ = self._ledger.peek()
        leases = self._inner.expiring(math.inf if root.holders else within)
        for holder_id in root.holders.keys() - {each.holder.id for each in leases}:
            if (left := root.holders[holder_id] - now) < within and (
                holder := _holder(self._ledger, holder_id)
            ):
                leases.append(Lease(holder, left))
        return [each for each in leases if each.left < within]

    def moved_in(self, holder_id: str) -> list[int]:
        """The seqs of its messages that are copies, of calls which now wait under their rules."""
        if not (self._ledger and self._ledger.peek().root.version):
            return []
        return (
            self._ledger.step(then=lambda step: list(step.rows.get(f"s:{holder_id}", Mark).moved.values()))
            or []
        )

    def has_grants(self, holder_id: str) -> bool:
        """Unlike `of`, this takes no lock, which suits a question that every worker asks at once."""
        return self._ledger is not None and holder_id in self._ledger.peek().root.holders

    def of(self, holder_id: str) -> Holding:
        granted = None
        if self._ledger and self.has_grants(holder_id):
            granted = self._ledger.step(then=lambda step: deliveries.deliver(step, step.held(holder_id)))
        holding = self._inner.of(holder_id)  # last, so that the lease shows any exchange that came meanwhile
        holding.deliveries = granted or holding.deliveries
        return holding

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        ours, theirs = deliveries.divide(settlement)
        if ours and self._ledger:
            deliveries.keep_letters(self._broker.dead_letters, holder_id, ours)
            self._ledger.step(lambda step: deliveries.settle(step, holder_id, ours))
        if theirs or not (ours or self.has_grants(holder_id)):
            self._inner.settle(holder_id, theirs)
            if self._ledger and self._has_readers:  # or it would be dated from when somebody next asks
                self._ledger.step(lambda step: step.watermarks.note_absence(holder_id, bool(theirs.requeued)))


def _holder(ledger: Ledger, holder_id: str) -> Holder | None:
    found = ledger.step(then=lambda step: step.rows.get(f"w:{holder_id}", Holdings))
    return Holder(holder_id, found.worker, found.info) if found else None
