"""Settling held messages, for their holder or on its behalf."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from potatoq.brokers.amqp.clock import Clock
from potatoq.brokers.amqp.journal import Journal
from potatoq.brokers.amqp.letters import commit_keeping, write_letter
from potatoq.brokers.amqp.locks import is_locked, locked
from potatoq.brokers.amqp.returning import declare_rung, rung_name, steps_in, way_back
from potatoq.brokers.amqp.roster import Roster
from potatoq.brokers.amqp.topology import creating, declare_returns
from potatoq.brokers.ports.queues import Delivery, Holder, Holding, Requeue, Settlement
from potatoq.drivers.amqp.channel import Channel
from potatoq.drivers.amqp.codec import Publication
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import Server


class AMQPHoldings:
    def __init__(self, server: Server, clock: Clock, roster: Roster) -> None:
        self._server = server
        self._clock = clock
        self._roster = roster

    def abandoned(self) -> list[Holder]:
        """Those whose connection is gone too. After an outage, each gets a lease's time to come back."""
        lapsed = self._roster.lapsed()
        calm = math.inf if self._server.lost_at is None else time.monotonic() - self._server.lost_at
        with self._server.borrow(fenced=True) as link:
            return [
                holder
                for holder, lease in lapsed
                if calm > lease and not is_locked(link, Journal(holder.id).lock)
            ]

    def of(self, holder_id: str) -> Holding:
        journal = Journal(holder_id)
        with self._server.borrow(fenced=True) as link:
            if journal.exists(link):
                journal.load(link)
        return Holding(list(journal.held.values()))

    def settle(self, holder_id: str, settlement: Settlement) -> None:
        journal = Journal(holder_id)
        with self._server.borrow(fenced=True) as link, locked(link, journal.lock):
            if journal.exists(link):
                journal.load(link)
            if journal.held:
                with link.channel().with_transactions() as channel:
                    declare_returns(channel)
                    self.commit(channel, journal, settlement, {})
            if not journal.held:
                self.forget(link, journal, holder_id)

    def forget(self, link: Link, journal: Journal, holder_id: str) -> None:
        journal.delete(link)
        self._roster.forget(link, holder_id)

    def commit(
        self, channel: Channel, journal: Journal, settlement: Settlement, taking: Mapping[int, Delivery]
    ) -> list[Delivery]:
        """Settle, and take the deliveries with these tags. Returns those, unless the channel closed first."""
        staying, taken = dict(journal.held), list(taking.values())
        for delivery in settlement.done:
            staying.pop(delivery.seq, None)
        dead = {each.seq: letter for each, letter in settlement.dead if staying.pop(each.seq, None)}
        requeued = [each for each in settlement.requeued if staying.pop(each.delivery.seq, None)]
        leaving = [*dead, *(each.delivery.seq for each in requeued)]
        tasks = self._ways_back(channel.link, requeued)
        for letter in dead.values():
            channel.publish(write_letter(letter))
        journal.write(channel, staying, leaving, taken)
        commit_keeping(channel, tasks)
        journal.held = staying
        if channel.error:  # a full queue closes it, which hands back what was being taken
            with channel.link.channel().with_transactions() as another:
                journal.seal(another, staying)
                another.commit()
            return []
        if taken or leaving:
            journal.held |= {each.seq: each for each in taken}
            channel.ack(taking)
            journal.seal(channel, journal.held)
            channel.commit()
        return taken

    def _ways_back(self, link: Link, requeued: list[Requeue]) -> list[Publication]:
        if not requeued:
            return []
        now = self._clock.now(link)
        if self._raise_ladder(link, steps_in(max(each.due or 0.0 for each in requeued) - now).bit_length()):
            now = self._clock.now(link)
        return [
            way_back(each.delivery.queue, each.payload or each.delivery.payload, due, steps_in(due - now))
            for each in requeued
            for due in [each.due or now]
        ]

    def _raise_ladder(self, link: Link, height: int) -> bool:
        """Declared anew now and then, so that deleting a rung does not cut waits short for long."""
        period = int(time.monotonic() / 60)
        rungs = [rung for rung in range(height) if (rung, period) not in link.declared]
        if not rungs:
            return False
        link.declared -= {each for each in link.declared if isinstance(each, tuple) and each[1] != period}
        with creating(link):
            for rung in rungs:
                declare_rung(link.confirming, rung)
        self._roster.list_queues(link, [rung_name(rung) for rung in rungs])
        link.declared.update((rung, period) for rung in rungs)
        return True
