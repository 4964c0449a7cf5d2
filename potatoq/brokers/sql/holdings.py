"""Settling held messages, for their consumer or in its place."""

from __future__ import annotations

from collections.abc import Iterable

from potatoq.brokers.ports.queues import Delivery, Holder, Holding, Settlement
from potatoq.brokers.sql.dead_letters import letter_row
from potatoq.brokers.sql.queues import SQLQueues, due_column
from potatoq.brokers.sql.statements import SQL
from potatoq.drivers.sql import Session


def seq_ranges(deliveries: Iterable[Delivery]) -> list[list[int]]:
    """Runs of consecutive seqs, as [first, last]. A batch that was run in order is one."""
    ranges: list[list[int]] = []
    last = -1
    for seq in sorted([delivery.seq for delivery in deliveries]):
        if seq == last + 1:
            ranges[-1][1] = seq
        else:
            ranges.append([seq, seq])
        last = seq
    return ranges


def settle(transaction: Session, holder: str, settlement: Settlement) -> set[str]:
    """Returns the queues that got messages back."""
    if settlement.done:
        ranges = seq_ranges(settlement.done)
        transaction.run_many(
            SQL["delete_held"], [{"holder": holder, "first": first, "last": last} for first, last in ranges]
        )
    if settlement.requeued:
        rows = [
            {"holder": holder, "seq": each.delivery.seq, "due": due_column(each.due), "payload": each.payload}
            for each in settlement.requeued
        ]
        transaction.run_many(SQL["requeue"], rows)
    for delivery, letter in settlement.dead:
        if transaction.run(SQL["claim_for_burial"], {"holder": holder, "seq": delivery.seq}):
            transaction.run(SQL["add_letter"], letter_row(letter))
    return {each.delivery.queue for each in settlement.requeued}


class SQLHoldings:
    def __init__(self, queues: SQLQueues) -> None:
        self._queues = queues
        self._database = queues.database

    def abandoned(self) -> list[Holder]:
        return [Holder(*row) for row in self._database.run(SQL["abandoned_holders"])]

    def of(self, holder_id: str) -> Holding:
        rows = self._database.run(SQL["held_messages"], {"holder": holder_id})
        return Holding([Delivery(*row) for row in rows])

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        with self._database.transaction() as transaction:
            transaction.run(SQL["lock_holder"], {"holder": holder_id})
            refilled = settle(transaction, holder_id, settlement)
            transaction.run(SQL["forget_holder"], {"holder": holder_id})
        self._queues.wake(refilled)
