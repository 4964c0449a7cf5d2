"""Holdings and dead letters are the state broker's, but what is sent again goes through the transport."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from potatoq.brokers.kombu import held
from potatoq.brokers.ports.queues import DeadLetter, Delivery, Holder, Holding, Outgoing, Settlement

if TYPE_CHECKING:
    from potatoq.brokers.kombu import KombuBroker

_SWEEP_LEASE = 60.0


class KombuHoldings:
    def __init__(self, broker: KombuBroker) -> None:
        self._broker = broker

    def abandoned(self) -> list[Holder]:
        return self._broker.state.holdings.abandoned()

    def of(self, holder_id: str) -> Holding:
        return Holding(
            [held.as_fetched(each) for each in self._broker.state.holdings.of(holder_id).deliveries]
        )

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        state = self._broker.state
        sweeper = state.queues.consumer(
            Holder(uuid.uuid4().hex, ""), [held.own_queue(holder_id)], _SWEEP_LEASE
        )
        with contextlib.closing(sweeper):
            for delivery in held.parked_in(state, sweeper, holder_id):
                self._send_back(delivery, None)
        still_held = {each.seq for each in state.holdings.of(holder_id).deliveries}
        for requeue in settlement.requeued:
            if requeue.delivery.seq in still_held:
                self._send_back(requeue.delivery, requeue.payload)
        done = settlement.done + [each.delivery for each in settlement.requeued]
        state.holdings.settle(holder_id, held.with_copies(Settlement(done, [], settlement.dead)))

    def _send_back(self, delivery: Delivery, payload: bytes | None) -> None:
        if not self._broker.transport.redelivers:  # or else it was never acknowledged, and returns by itself
            held.send_back(self._broker.transport, delivery, payload)


class KombuDeadLetters:
    def __init__(self, broker: KombuBroker) -> None:
        self._broker = broker

    def count(self) -> int:
        return self._broker.state.dead_letters.count()

    def page(self, offset: int, limit: int) -> list[DeadLetter]:
        return self._broker.state.dead_letters.page(offset, limit)

    def get(self, letter_id: str) -> DeadLetter | None:
        return self._broker.state.dead_letters.get(letter_id)

    def resend(self, letter_id: str, message: Outgoing) -> bool:
        """In two steps. If the second fails, the letter stays although it was sent."""
        if self.get(letter_id) is None:
            return False
        self._broker.transport.send([message])
        self.delete([letter_id])
        return True

    def delete(self, letter_ids: Sequence[str]) -> int:
        return self._broker.state.dead_letters.delete(letter_ids)

    def expire(self, before: float) -> int:
        return self._broker.state.dead_letters.expire(before)
