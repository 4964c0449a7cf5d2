"""What one holder has been granted, and what the store is yet to be told of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Protocol

from potatoq.core.flow import deliveries
from potatoq.core.flow.deliveries import FIRST_SEQ
from potatoq.core.flow.step import Step
from potatoq.core.storage.ports.queues import Delivery, Settlement

# A rate counts a start from when it is reported. That is once the call has ended, or has run for this share
# of the period, since it may reach its slot a little after it is handed over.
_SURELY_STARTED, _SURELY_STARTED_WITHIN = 0.05, 1.0


class Started(Protocol):
    """A held call, as its worker knows it."""

    delivery: Delivery
    started_at: float  # 0 until then
    runtime: float  # of its function, once that has returned or raised
    discard: str | None


class Grants:
    def __init__(self, holder_id: str, clock: Callable[[], float]) -> None:
        self.next_seq = FIRST_SEQ
        self._holder_id, self._clock = holder_id, clock
        self._held: set[int] = set()
        self._rated: dict[int, Started] = {}  # and not yet reported as started
        self._unique: dict[int, Started] = {}
        self._started: list[int] = []  # those that the step under way reports

    def watch(self, calls: Iterable[Started]) -> None:
        """Take note of calls that may start, so as to tell when they do, and when they return."""
        for call in calls:
            if (seq := call.delivery.seq) >= FIRST_SEQ:
                if call.delivery.receipt.period:
                    self._rated[seq] = call
                if call.delivery.receipt.is_unique:
                    self._unique[seq] = call

    def next_report_at(self) -> float:
        return min(map(self._reportable_at, self._rated.values()), default=math.inf)

    def _reportable_at(self, call: Started) -> float:
        wait = min(call.delivery.receipt.period * _SURELY_STARTED, _SURELY_STARTED_WITHIN)
        return float((call.started_at or self._clock()) + wait) if not call.discard else math.inf

    def report(self, step: Step, settlement: Settlement, began: float) -> None:
        """`began` is the worker's time from before the step, so that no start is counted too early."""
        self._started = [seq for seq, call in self._rated.items() if self._reportable_at(call) <= began]
        for grant in step.held(self._holder_id, self._started).values() if self._started else ():
            step.started(grant)
        if settlement:
            now, unstarted = self._clock(), {seq for seq, call in self._rated.items() if call.discard}
            returned_at = {
                each.seq: step.now - max(now - call.started_at - call.runtime, 0.0)
                for each in (settlement.done if self._unique else ())
                if (call := self._unique.get(each.seq)) and call.runtime
            }
            deliveries.settle(step, self._holder_id, settlement, unstarted, returned_at)

    def put_back_unknown(self, step: Step) -> None:
        """Those whose granting answer was lost, or whose settling step a failover has undone."""
        for seq in step.held(self._holder_id):
            if seq not in self._held:
                step.put_back(self._holder_id, seq, has_started=False)

    def committed(self, settlement: Settlement, granted: int) -> None:
        self._held.difference_update(settled := settlement.seqs())
        self._held.update(range(self.next_seq, self.next_seq + granted))
        self.next_seq += granted
        for seq in [*self._started, *settled] if self._rated or self._unique else ():
            self._rated.pop(seq, None)
        for seq in settled if self._unique else ():
            self._unique.pop(seq, None)
