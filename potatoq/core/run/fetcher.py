"""The one loop of a worker that takes and settles messages."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable

import msgspec

from potatoq.core.control import pauses
from potatoq.core.control.revoking import PAUSES_CHANGED
from potatoq.core.errors import StorageError
from potatoq.core.flow.consumer import FlowConsumer
from potatoq.core.flow.deliveries import FIRST_SEQ, MoveIn, is_granted
from potatoq.core.run import journal, prefetch
from potatoq.core.run.calls import Call
from potatoq.core.run.context import SAFE_FOR, WorkerContext
from potatoq.core.run.dispatcher import Dispatcher
from potatoq.core.run.flow import FlowStarter
from potatoq.core.run.outage import PATIENCE_WHEN_STOPPING, Outage
from potatoq.core.run.peers import HolderInfo
from potatoq.core.run.recorder import Recorder
from potatoq.core.storage import lines
from potatoq.core.storage.ports.queues import Consumer, Delivery, Holder, Requeue, Settlement
from potatoq.core.support.ids import uuid

logger = logging.getLogger("celery.worker")

_FRESH_FOR = 0.05  # a call starts only this soon after the broker said what is revoked
_ASK_EVERY = 0.01  # for revocations, while calls are held in advance
_GATHERS_FOR, _GATHERS_WITHIN, _MOST_GATHERED = 0.01, 0.25, 10
_OVERDUE_AFTER = 0.1  # a call that has waited this long for a slot is offered to other workers


class Fetcher:
    """Takes messages as a holder, which is an owner of messages that has a lease in the broker.

    If the holder is taken for dead, `on_disowned` gets its id and its journal, and a new holder begins.
    `on_admitted` sees each batch of calls before any of them can start.
    """

    def __init__(
        self,
        context: WorkerContext,
        dispatcher: Dispatcher,
        on_disowned: Callable[[str, journal.Record], None],
        on_admitted: Callable[[list[Call]], None] | None = None,
    ) -> None:
        self._context, self._clock, self._dispatcher = context, context.clock, dispatcher
        self._on_disowned, self._on_admitted = on_disowned, on_admitted
        self._interval = min(1.0, context.heartbeat_interval)
        self._has_changed = self._is_finishing = False
        self._passing = 0  # how many of the last batch needed no slot, being due later or rate-limited
        self._took_at = self._released_at = self._checked_at = 0.0
        self.heard_at = self._clock()
        self.is_settled = False
        self._flow_starter = FlowStarter(context, dispatcher.revocations, dispatcher.wakeup.set)
        self._is_moving = False  # all of the last batch went to wait under flow rules
        self._become_holder()

    def _become_holder(self) -> None:
        context, queues = self._context, self._context.app.queues()
        self._queues = [queue.name for queue in queues]
        info = HolderInfo(context.app.name, context.hostname, self._queues, context.lease, context.lost_after)
        ordered = self._flow_starter.ordered_tasks()
        self._holder = Holder(uuid(), context.worker_id, msgspec.json.encode(info), ordered)
        self._consumer: Consumer = context.app.broker.queues.consumer(self._holder, queues, context.lease)
        self._flow: FlowConsumer | None = None
        self._flow_starter.ask_at = -math.inf
        self._arrived: deque[Delivery] = deque()
        self._recorder = Recorder(context.journal_folder, self._holder.id, self._consumer.journal)
        self._is_registered = False
        self._paused: set[str] = set()
        self._pause_notices: int | None = None  # as of when that was read
        self._acknowledge = self._consumer.acknowledge
        with self._dispatcher.lock:
            self._dispatcher.recorder = self._recorder
            self._recorder.record_locally(self._dispatcher.workload)

    def run(self) -> None:
        """Work until `finish`, and then until all is settled or the broker has been away for too long."""
        wakeup, outage, give_up_at = self._dispatcher.wakeup, Outage("reach the broker"), math.inf
        while True:
            wakeup.clear()
            is_last = self._is_finishing and self._dispatcher.is_idle
            try:
                has_room, pause = self.step()
                outage.ended()
                give_up_at = math.inf
                if is_last and not self._dispatcher.workload.settlement:
                    break
                if has_room and pause > 0:
                    self._consumer.wait(pause, wakeup.fd)
                elif pause > 0:
                    wakeup.wait(min(pause, 0.01) if self._is_finishing else pause)
            except StorageError as error:
                if self._is_finishing:
                    give_up_at = min(give_up_at, self._clock() + PATIENCE_WHEN_STOPPING)
                if self._clock() > give_up_at:
                    logger.warning("Could not settle the last tasks, which are left to recovery: %s", error)
                    break
                self._sleep(outage.failed(error))
            except Exception:
                if not self._is_finishing:
                    raise
                logger.exception("Could not settle the last tasks, which are left to recovery.")
                break
        self.close()

    def _sleep(self, seconds: float) -> None:
        """Wait out the whole time, however often the slots wake this thread."""
        until = self._clock() + seconds
        while (left := until - self._clock()) > 0:
            self._dispatcher.wakeup.wait(left)

    def finish(self) -> None:
        """Tell the loop that no more reports will come."""
        self._is_finishing = True
        self._dispatcher.wakeup.set()

    def changed(self) -> None:
        """The worker's queues, or a task's limits, have changed."""
        self._has_changed = True
        self._dispatcher.wakeup.set()

    def check_pauses(self) -> None:
        """Find a change whose caller died before it told the workers. For another thread, as it may wait."""
        if pauses.paused(self._context.app.broker).keys() != self._paused:
            self._dispatcher.revocations.add([PAUSES_CHANGED])
            self._dispatcher.wakeup.set()

    def step(self) -> tuple[bool, float]:
        """One exchange. Returns whether there is room for a message, and how long to wait for news."""
        dispatcher = self._dispatcher
        if self._acknowledge:
            self._gather()
        elif self._flow:
            self._gather_grants()
        self._heed_pauses()
        if self._has_changed:
            self._apply_changes()
        if not self._flow and self._clock() >= self._flow_starter.ask_at:
            self._flow = self._flow_starter.start(self._consumer, self._holder)
        self._release_if_overdue()
        with dispatcher.lock:
            prefetches = self._context.options.prefetches and not self._acknowledge
            dispatcher.prefetch.update(dispatcher.pool.slots if prefetches else 0)
            room = dispatcher.room(at_least=0) if self._recorder.is_open and not self._arrived else 0
            moves_more = self._is_moving and not (self._arrived or self._context.board.is_stopping)
            limit = min(room + 4 * self._passing, prefetch.MOST) if room or moves_more else 0
        taken = self._exchange(limit, min(room, limit))
        if self._holder.id in dispatcher.revocations.fenced:
            self._give_up_holder()
            return False, 0.0
        self._heed_pauses()
        self._context.board.safe_until = self.heard_at + self._context.lost_after * SAFE_FOR
        was_open = self._keep_recording()
        if room or not was_open:
            taken += self._take_from_lines(room)
        self._admit()
        with dispatcher.lock:
            room = dispatcher.room()
            is_urgent = dispatcher.workload.settlement and (self._passing or not dispatcher.workload.waiting)
        if (room and (taken or not limit)) or is_urgent or not was_open:
            return bool(room), 0.0
        return bool(room), self._pause(room)

    def _gather(self) -> None:
        """Once a short task has ended, give the others a moment to end too, so that they share requests."""
        dispatcher, now = self._dispatcher, self._clock()
        if dispatcher.prefetch.finished and now - self._took_at < _GATHERS_WITHIN:
            while dispatcher.workload.running and dispatcher.prefetch.finished < _MOST_GATHERED:
                if (left := now + _GATHERS_FOR - self._clock()) <= 0:
                    break
                dispatcher.wakeup.wait(left)

    def _gather_grants(self) -> None:
        """A step costs as much as many quick calls, so let half of those in hand finish first."""
        dispatcher, workload = self._dispatcher, self._dispatcher.workload
        with dispatcher.lock:
            has_grants = workload.ready and is_granted(workload.ready[-1].delivery)
        until = self._took_at + dispatcher.prefetch.latency if has_grants else -math.inf
        while len(workload.settlement.done) < workload.waiting and (left := until - self._clock()) > 0:
            dispatcher.wakeup.wait(left)

    def _heed_pauses(self) -> None:
        if (notices := self._dispatcher.revocations.pause_notices) == self._pause_notices:
            return
        found = pauses.paused(self._context.app.broker)
        changed = {queue.name for queue in self._context.app.queues()} & (self._paused ^ found.keys())
        self._paused, self._pause_notices = set(found), notices
        for name in sorted(changed):
            if name in found:
                logger.warning("The queue %r is paused: %r", name, found[name].reason or "no reason given")
            else:
                logger.warning("The queue %r is resumed.", name)
        if changed:
            self._apply_changes()

    def _apply_changes(self) -> None:
        queues = [queue for queue in self._context.app.queues() if queue.name not in self._paused]
        self._has_changed = False
        self._dispatcher.admission.changed()
        self._dispatcher.rate_limits.changed()
        self._flow_starter.ask_at = -math.inf
        if self._flow:
            self._flow_starter.declare(self._flow)
        with self._dispatcher.lock:
            self._dispatcher.give_back()
        if (names := [queue.name for queue in queues]) != self._queues:
            self._queues = names
            self._consumer.set_queues(queues)

    def _overdue_at(self) -> float:
        """When what is held in advance, here or by the consumer, will have waited too long for a slot."""
        workload = self._dispatcher.workload
        patience = max(_OVERDUE_AFTER, 4 * self._dispatcher.prefetch.horizon)
        if first := next(iter(workload.ahead.values()), None) or next(iter(workload.ready), None):
            return max(first.arrived_at, self._released_at) + patience
        if self._dispatcher.room():
            return math.inf
        return self._took_at + patience if self._released_at < self._took_at else self._released_at + 1

    def _release_if_overdue(self) -> None:
        dispatcher = self._dispatcher
        with dispatcher.lock:
            is_overdue = self._clock() >= self._overdue_at()
        keeps_order = False
        if is_overdue and self._is_registered:
            self._released_at = self._clock()
            keeps_order = self._consumer.release()
        with dispatcher.lock:
            if (keeps_order or self._context.board.is_stopping) and dispatcher.workload.waiting:
                dispatcher.give_back()
            elif is_overdue and self._flow and dispatcher.workload.ready:
                dispatcher.give_back(FIRST_SEQ)  # grants keep their order, and hold places that others need
            elif is_overdue and dispatcher.workload.ahead:
                dispatcher.withdraw()

    def _exchange(self, limit: int, room: int) -> int:
        dispatcher, consumer = self._dispatcher, self._consumer
        with dispatcher.lock:
            settlement = dispatcher.workload.take_settlement()
        asked_at = self._clock()
        try:
            if flow := self._flow:
                deliveries = flow.exchange(settlement, limit, self._queues, room, bool(self._arrived))
            else:
                deliveries = consumer.exchange(settlement, limit)
        except BaseException:
            with dispatcher.lock:
                dispatcher.workload.restore(settlement)
            raise
        self._is_registered = True
        self._arrived += deliveries
        with dispatcher.lock:
            dispatcher.workload.settled(settlement)
            if deliveries:
                self._took_at = self._clock()
                dispatcher.prefetch.fetched(self._took_at - asked_at, len(deliveries[-1].payload))
        if deliveries:
            dispatcher.accounts.arrived(deliveries[0])
        if consumer.revocation_mark != dispatcher.revocations.mark:
            with dispatcher.lock:  # nothing starts until it is known what was revoked
                dispatcher.start_until = 0.0
                dispatcher.withdraw()
            dispatcher.revocations.refresh()
        self.heard_at = asked_at
        return len(deliveries)

    def _keep_recording(self) -> bool:
        """Open the broker's journal again if it has broken. Returns whether it was open already."""
        dispatcher, recorder = self._dispatcher, self._recorder
        with dispatcher.lock:
            if self.heard_at - self._checked_at >= self._interval:
                self._checked_at = self.heard_at
                recorder.check()
            if recorder.is_open:
                return True
            checkpoint = recorder.record_locally(dispatcher.workload)
        recorder.open(checkpoint)
        with dispatcher.lock:
            recorder.is_open = dispatcher.workload.needs_checkpoint = True
        return False

    def _take_from_lines(self, room: int) -> int:
        limits, taken = self._dispatcher.rate_limits, []
        limits.survey(self._queues)
        for task, line, count in limits.open_lines(room):
            deliveries = [] if lines.queue_of(line) in self._paused else self._consumer.take_from(line, count)
            if not deliveries:
                limits.found_empty(task, line)
            self._arrived.extendleft(reversed(deliveries))
            taken += deliveries
        return len(taken)

    def _admit(self) -> None:
        dispatcher, arrived, now = self._dispatcher, self._arrived, self._clock()
        admit, calls, others = dispatcher.admission.admit, list[Call](), Settlement()
        try:
            while arrived:
                is_paused = self._paused and lines.queue_of(arrived[0].queue) in self._paused
                admitted = Requeue(arrived[0]) if is_paused else admit(arrived[0])
                delivery = arrived.popleft()
                if isinstance(admitted, Call):
                    admitted.arrived_at = now
                    calls.append(admitted)
                elif admitted:
                    others.requeued.append(admitted)
                else:
                    others.done.append(delivery)
        finally:
            self._passing = len(others.requeued)
            if self._flow:
                self._flow.watch(calls)
                are_moved = [isinstance(each, MoveIn) for each in others.requeued]
                self._is_moving = any(are_moved) and all(is_granted(call.delivery) for call in calls)
            self._hand_over(calls, others)

    def _hand_over(self, calls: list[Call], others: Settlement) -> None:
        dispatcher = self._dispatcher
        try:
            if calls and self._on_admitted:
                self._on_admitted(calls)
        finally:
            with dispatcher.lock:
                dispatcher.workload.ready += calls
                dispatcher.workload.settlement.extend(others)
                fresh_until = self._clock() + _FRESH_FOR + 4 * dispatcher.prefetch.latency
                dispatcher.start_until = min(fresh_until, self._context.board.safe_until)
                self._start()

    def _start(self) -> None:
        """Have the dispatcher start what it can. With its lock held.

        SQS and kombu's transports hand out again whatever is not acknowledged, so each call is acknowledged
        as it starts, and none is prefetched. Only this thread may use the consumer, and so start a call.
        """
        if not (acknowledge := self._acknowledge):
            self._dispatcher.start()
            return

        def acknowledge_early(calls: list[Call]) -> None:
            find = self._context.app.tasks.get
            early = [call.delivery for call in calls if not ((task := find(call.name)) and task.acks_late)]
            acknowledge([each for each in early if not is_granted(each)])

        self._dispatcher.start(acknowledge_early)
        self._dispatcher.start_until = 0.0

    def _pause(self, room: int) -> float:
        dispatcher, now = self._dispatcher, self._clock()
        with dispatcher.lock:
            workload = dispatcher.workload
            is_flowing = workload.waiting and self._released_at < self._took_at
            until = min(now + (_ASK_EVERY if is_flowing else self._interval), self._overdue_at())
        if self._flow:
            until = min(until, self._flow.next_step_at(bool(room)))
        return min(until, dispatcher.rate_limits.next_opening() if room else math.inf) - now

    def _give_up_holder(self) -> None:
        logger.warning(
            "This worker was out of touch for so long that it was taken for dead. It starts afresh."
        )
        dispatcher, holder_id = self._dispatcher, self._holder.id
        with dispatcher.lock:
            workload = dispatcher.workload
            dispatcher.disown()
            record = journal.replay([self._recorder.record_locally(workload)], has_all_writes=True)
        self._close_consumer()
        self._recorder.close(keep=True)
        self._become_holder()
        self._on_disowned(holder_id, record)

    def close(self) -> None:
        dispatcher = self._dispatcher
        with dispatcher.lock:
            dispatcher.recorder = None
            self.is_settled = dispatcher.workload.is_settled and not self._arrived
            self.is_settled &= not self._flow or self._flow.is_settled
        try:
            self._close_consumer()
        finally:
            self._recorder.close(keep=not self.is_settled)

    def _close_consumer(self) -> None:
        try:
            self._consumer.close()
        finally:
            if self._flow:
                self._flow.close(self.is_settled)
