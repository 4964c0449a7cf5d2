"""Flow control in a store beside the broker. While that is down, the tasks that have no rules go on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from potatoq.core.errors import StorageError
from potatoq.core.flow import deliveries
from potatoq.core.flow.consumer import FlowConsumer
from potatoq.core.flow.deliveries import MoveIn
from potatoq.core.run.outage import Outage
from potatoq.core.storage.ports.queues import Delivery, Settlement

_REST_FACTOR = 5  # after a try that failed, times as long as it took
_MOST_UNMOVED = 2000  # calls that came through a queue, after which it takes no more


class _StoreIsDown(Exception):
    pass


def _fill(settlement: Settlement, source: Settlement) -> None:
    settlement.done, settlement.requeued, settlement.dead = source.done, source.requeued, source.dead


class BesideConsumer(FlowConsumer):
    """What it cannot settle yet, it takes out of the caller's settlement, and adds to a later one."""

    _try_at = -math.inf

    @cached_property
    def _outage(self) -> Outage:
        return Outage("reach the store of the flow rules")

    @cached_property
    def _put_off(self) -> Settlement:
        return Settlement()

    def exchange(
        self, settlement: Settlement, limit: int, queues: Sequence[str], room: int, has_unread: bool = False
    ) -> list[Delivery]:
        if self._clock() >= self._try_at:
            self._put_off.extend(settlement)
            _fill(settlement, self._put_off)
            del self._put_off
            try:
                taken = super().exchange(settlement, limit, queues, room, has_unread)
                self._outage.ended()
                return taken
            except _StoreIsDown:
                self._last_failed = True  # so that the next try is sure to use it
        if len(self._put_off.requeued) + len(settlement.requeued) > _MOST_UNMOVED:
            raise StorageError(f"{_MOST_UNMOVED:,} calls wait here for the store of the flow rules")
        ours, moves, theirs = deliveries.divide_for_holder(settlement)
        ours.requeued += moves
        self._put_off.extend(ours)
        _fill(settlement, theirs)
        return self._reader.exchange(settlement, limit, has_store=False)

    def next_step_at(self, has_room: bool) -> float:
        return self._try_at if self._outage.failures else super().next_step_at(has_room)

    def _step(self, settlement: Settlement, moves: list[MoveIn], room: int, has_unmoved: bool) -> bool:
        with self._using_store():
            return super()._step(settlement, moves, room, has_unmoved)

    def _has_work(self, room: int) -> bool:
        with self._using_store():
            return super()._has_work(room)

    @contextmanager
    def _using_store(self) -> Iterator[None]:
        began = self._clock()
        try:
            yield
        except StorageError as error:
            now = self._clock()
            self._try_at = now + max(self._outage.failed(error), _REST_FACTOR * (now - began))
            raise _StoreIsDown from error
