"""Settling what dead processes held."""

from __future__ import annotations

import logging
import time
from contextlib import suppress

import msgspec

from potatoq.brokers.ports.queues import Delivery, Holder, Holding, Requeue, Settlement
from potatoq.exceptions import StorageError
from potatoq.worker import journal
from potatoq.worker.feed import HolderInfo
from potatoq.worker.inquest import TURN_SECONDS, Inquest
from potatoq.worker.jobs import add_fate
from potatoq.worker.journal import Record
from potatoq.worker.revoked import lost_key
from potatoq.worker.site import Site

logger = logging.getLogger("celery.worker")

_TURN_USED = TURN_SECONDS - 1  # the rest is for the last task's hooks
_SETTLE_EVERY = 0.25
_LEFT_TO_OTHERS_FOR = 600.0  # a started task that this worker does not have
_FENCE_KEPT_FOR = 24 * 3600.0


class Recovery:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._broker = site.app.broker
        self._inquest = Inquest(site)
        self._turns: dict[str, float] = {}
        self._found_at: dict[str, float] = {}
        self._seen_before: set[str] | None = None
        self._second_looks: list[tuple[float, str, int]] = []  # when, whose, and the last seq started

    def sweep(self, known_dead: set[str], trust_leases: bool) -> None:
        """`known_dead` are this worker's own children. Each is removed once it is dealt with."""
        orphans = set(journal.orphans(self._site.folder))
        # Another worker's supervisor gets a moment to note how its child died.
        dead = known_dead | (orphans if self._seen_before is None else orphans & self._seen_before)
        self._seen_before = orphans
        self.look_again(time.monotonic())
        silent = self._silent()
        holders = dead | (silent if trust_leases else set())
        self._turns = {holder_id: turn for holder_id, turn in self._turns.items() if holder_id in holders}
        self._found_at = {each: self._found_at.get(each, time.monotonic()) for each in holders - known_dead}
        for holder_id in holders:
            try:
                if self._recover(holder_id, may_wake=holder_id not in dead):
                    known_dead.discard(holder_id)
            except StorageError as error:
                logger.warning("Cannot yet recover the tasks of a dead process: %s", error)

    def look_again(self, now: float) -> None:
        """A dead process's last fetch may reach the server late. What it took would be held by nobody."""
        holdings = self._broker.holdings
        for look in [each for each in self._second_looks if each[0] <= now]:
            _, holder_id, started = look
            with suppress(StorageError):
                late = [Requeue(each) for each in holdings.of(holder_id).deliveries if each.seq > started]
                holdings.settle(holder_id, Settlement(requeued=late))
                self._second_looks.remove(look)

    def _silent(self) -> set[str]:
        return {holder.id for holder in self._broker.holdings.abandoned() if self._is_ours(holder)}

    def _is_ours(self, holder: Holder) -> bool:
        """Another app on the same broker would not know what the tasks' options ask for."""
        try:
            info = msgspec.json.decode(holder.info, type=HolderInfo)
        except ValueError:
            return True
        app = self._site.app
        return info.app == app.main or any(
            queue.name in info.queues for queue in app.publisher.queues.consumed()
        )

    def _recover(self, holder_id: str, may_wake: bool) -> bool:
        """Whether it holds nothing any more."""
        holding = self._broker.holdings.of(holder_id)
        if holding.deliveries:
            if may_wake and holder_id not in self._silent():  # it has woken, and these may be new
                return False
            self._site.revoked.refresh()
        record = journal.read(self._site.folder, holder_id)
        started, unstarted = self._divide(holder_id, holding, record)
        ours = started
        if time.monotonic() < self._found_at.get(holder_id, float("-inf")) + _LEFT_TO_OTHERS_FOR:
            ours = [each for each in started if not self._inquest.is_of_unknown_task(each)]
        is_whole = len(ours) == len(started)
        if holding.deliveries and not ((ours or unstarted) and self._is_my_turn(holder_id)):
            return False
        if may_wake and ours:
            ours = self._take(holder_id, ours, record)
        if unstarted or not started:
            self._put_back(holder_id, unstarted, died_reading=bool(record and not may_wake and not started))
        if self._settle_started(holder_id, ours, record) < len(ours) or not is_whole:
            return False
        if record and not may_wake:
            now = time.monotonic()
            self._second_looks += [(now + wait, holder_id, record.started) for wait in (1, self._site.lease)]
        if not may_wake:
            journal.path_of(self._site.folder, holder_id).unlink(missing_ok=True)
        return True

    def _divide(
        self, holder_id: str, holding: Holding, record: Record | None
    ) -> tuple[list[Delivery], list[Delivery]]:
        """What may have started, and what has not. What was once taken may have been reported as lost."""
        last_started = record.started if record else holding.started
        if last_started is None:
            return holding.deliveries, []
        taken = self._site.revoked.lost.get(holder_id, ())
        started = [each for each in holding.deliveries if each.seq <= last_started or each.seq in taken]
        unstarted = [each for each in holding.deliveries if each.seq > last_started and each.seq not in taken]
        return started, unstarted

    def _take(self, holder_id: str, deliveries: list[Delivery], record: Record | None) -> list[Delivery]:
        """Forbid the holder to act for those not known to be finished. Returns what it had not settled."""
        finished = record.finished if record else {}
        if keys := [lost_key(holder_id, each.seq) for each in deliveries if each.seq not in finished]:
            self._broker.revocations.add(keys, _FENCE_KEPT_FOR)
        still_held = {each.seq for each in self._broker.holdings.of(holder_id).deliveries}
        return [each for each in deliveries if each.seq in still_held]

    def _put_back(self, holder_id: str, unstarted: list[Delivery], died_reading: bool) -> None:
        settlement, alone = Settlement(), len(unstarted) == 1
        for each in unstarted:
            add_fate(
                settlement, each, self._inquest.fate_of_unread(each, alone) if died_reading else Requeue(each)
            )
        self._settle(holder_id, settlement)

    def _settle_started(self, holder_id: str, deliveries: list[Delivery], record: Record | None) -> int:
        """As many as this turn has time for. What is decided is settled, so that no hook is called twice."""
        settlement, settled_at, count = Settlement(), time.monotonic(), 0
        taken = self._site.revoked.lost.get(holder_id, ())
        try:
            for delivery in deliveries:
                if count and time.monotonic() > self._turns[holder_id] + _TURN_USED:
                    break
                # A verdict stands against a record that turns up later.
                evidence = None if delivery.seq in taken and not _is_running(delivery, record) else record
                add_fate(settlement, delivery, self._inquest.fate_of_started(delivery, evidence))
                count += 1
                if time.monotonic() - settled_at > _SETTLE_EVERY:
                    self._settle(holder_id, settlement)
                    settlement, settled_at = Settlement(), time.monotonic()
        finally:
            if settlement:
                self._settle(holder_id, settlement)
        return count

    def _settle(self, holder_id: str, settlement: Settlement) -> None:
        self._site.persist(self._broker.holdings.settle, holder_id, settlement)
        if settlement.requeued:
            logger.info("Put back %d tasks that a dead process held.", len(settlement.requeued))
        self._site.meter.post(force=True)

    def _is_my_turn(self, holder_id: str) -> bool:
        """Two workers that settled one holder at once would each call its errbacks."""
        if time.monotonic() > self._turns.get(holder_id, float("-inf")) + _TURN_USED:
            wait = self._broker.limits.reserve(f"recover:{holder_id}", TURN_SECONDS)
            self._turns[holder_id] = time.monotonic() + wait
        return self._turns[holder_id] <= time.monotonic()


def _is_running(delivery: Delivery, record: Record | None) -> bool:
    return record is not None and delivery.seq <= record.started and delivery.seq not in record.finished
