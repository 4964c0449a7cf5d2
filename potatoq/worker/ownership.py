"""Keeps a process that was taken for dead from acting for the tasks that recovery took from it."""

from __future__ import annotations

from time import monotonic, sleep, time

from potatoq.app.context import Context
from potatoq.brokers.ports.queues import Settlement
from potatoq.worker import outage
from potatoq.worker.inquest import TURN_SECONDS, Inquest
from potatoq.worker.jobs import Fate, Job, add_fate
from potatoq.worker.site import Site

Results = dict[int, tuple[str, bytes]]  # by seq: a task's id and its encoded result


class Disowned(SystemExit):
    """The worker was taken for dead while the task ran, and its fate has been decided elsewhere."""


class Ownership:
    """Each `since` is a time at which the holder had its lease. While that lasts, the broker is not asked."""

    def __init__(self, site: Site, holder_id: str, running: dict[int, Job]) -> None:
        self._site = site
        self._holder_id = holder_id
        self._running = running
        self._verdicts: dict[int, Fate] = {}  # so that a settlement which fails calls no hook twice
        self.safe_for = site.lease / 3  # nobody takes a holder for dead this soon after a renewal

    def safe_until(self, since: float) -> float:
        return self._site.board.renewed_at(since) + self.safe_for

    def confirm(self, request: Context) -> None:
        """Raises Disowned if the request is running here, and has been taken."""
        now = monotonic()
        for job in list(self._running.values()):
            if job.request is request:
                return self._confirm(job)
            if now - job.started_at < self.safe_for:  # and so are all that follow
                break
        return None

    def store(self, results: Results, since: float) -> None:
        """All but the results of tasks that were taken."""
        if taken := self._taken(since):
            results = {seq: result for seq, result in results.items() if seq not in taken}
        taken_ids: set[str] | None = None

        def is_ours(task_id: str) -> bool:
            """The store has met a failure, which may be a report made while this write was on its way."""
            nonlocal taken_ids
            if taken_ids is None:
                self._site.revoked.refresh()
                taken_ids = {results[seq][0] for seq in self._taken(since) if seq in results}
            return task_id not in taken_ids

        self._site.app.backend.store_encoded(list(results.values()), is_ours)

    def amend(self, settlement: Settlement, since: float) -> Settlement:
        """A task that was taken ends as recovery says, whatever became of it here."""
        if not (taken := self._taken(since)):
            return settlement
        amended = Settlement(
            [each for each in settlement.done if each.seq not in taken],
            [each for each in settlement.requeued if each.delivery.seq not in taken],
            [each for each in settlement.dead if each[0].seq not in taken],
        )
        if left_out := _seqs(settlement) & taken:
            self._see_reported(left_out, amended)
        return amended

    def _see_reported(self, seqs: set[int], settlement: Settlement) -> None:
        """Recovery may have been cut short, and does not come back to a holder that is alive."""
        holdings, until = self._site.app.broker.holdings, monotonic() + TURN_SECONDS
        while held := [each for each in holdings.of(self._holder_id).deliveries if each.seq in seqs]:
            if monotonic() > until:
                break
            sleep(0.1)
        for delivery in held:
            if delivery.seq not in self._verdicts:
                self._verdicts[delivery.seq] = Inquest(self._site).fate_of_started(delivery, None)
            add_fate(settlement, delivery, self._verdicts[delivery.seq])

    def _confirm(self, job: Job) -> None:
        started = time() - (monotonic() - job.started_at)
        if job.delivery.seq in outage.persist(self._site.stopping, lambda: self._taken(started)):
            raise Disowned

    def _taken(self, since: float) -> frozenset[int]:
        revoked = self._site.revoked
        if time() > self.safe_until(since):
            revoked.refresh()
        return revoked.lost.get(self._holder_id, frozenset())


def _seqs(settlement: Settlement) -> set[int]:
    requeued, dead = (each.delivery for each in settlement.requeued), (each for each, _ in settlement.dead)
    return {each.seq for each in (*settlement.done, *requeued, *dead)}
