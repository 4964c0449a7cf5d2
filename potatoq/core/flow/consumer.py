"""A consumer that takes from the broker and from flow control, for one holder."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from potatoq.core.flow import deliveries
from potatoq.core.flow.declarations import LEASE, Declaration
from potatoq.core.flow.deliveries import MoveIn
from potatoq.core.flow.grants import Grants
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.policy import Policy, ordered_tasks
from potatoq.core.flow.reader import Reader
from potatoq.core.flow.steering import review_changes
from potatoq.core.flow.step import Step
from potatoq.core.storage.ports import Broker
from potatoq.core.storage.ports.queues import Consumer, Delivery, Holder, Settlement

_LOOK_EVERY = 1.0  # since a notification can be lost
_LOOK_WHEN_BUSY = 0.02  # at most this often, with no room for a call
_COMPARE_EVERY = 10.0  # what it holds with what the store says, which a failover may have set back
_EMPTY_FOR = 0.1  # queues that had nothing are then offered only the room that grants leave


class FlowConsumer:
    """It takes the place of `Consumer.exchange`.

    `clock` is the worker's, and `wake` wakes the thread that uses this. `is_owner` says whether the holder
    surely has not been taken for dead.
    """

    def __init__(
        self,
        inner: Consumer,
        ledger: Ledger,
        broker: Broker,
        holder: Holder,
        lease: float,
        clock: Callable[[], float],
        wake: Callable[[], None],
        is_owner: Callable[[], bool],
    ) -> None:
        self._ledger, self._dead_letters = ledger, broker.dead_letters
        self._reader = Reader(inner, ledger, broker, holder.id, clock)
        self._grants = Grants(holder.id, clock)
        self.watch = self._grants.watch
        self._holder, self._lease = holder, lease
        self._clock, self._wake, self._is_owner = clock, wake, is_owner
        self._queues: Sequence[str] = ()
        self._steps = 0
        self._last_failed = self._is_brokers_turn = False
        self._broker_empty_until = self._took_at = -math.inf
        self._taken: list[Delivery] = []  # by a call that then failed
        self._compared_at = clock()
        self._moved: list[str] = []  # in, and since settled with the broker
        self._declaration = Declaration((), {}, {})
        self._declared_since, self._declare_at = 0.0, math.inf  # by the store's clock, and by the worker's
        self._looked_at, self._is_notified = -math.inf, False
        self._unwatch = ledger.store.watch(self._notified)

    def declare(self, tasks: Collection[str], policies: Sequence[Policy]) -> None:
        """Have the fleet use these tasks' rules, in place of those that waiting calls were sent with."""
        sizes = {rule: size for each in policies for rule, size in each.sizes.items()}
        self._declared_since *= sizes == self._declaration.sizes
        self._declaration = Declaration(tasks, {each.digest: each.task for each in policies}, sizes)
        self._declare_at = -math.inf
        self._reader.tasks = ordered_tasks(policies)

    def exchange(
        self, settlement: Settlement, limit: int, queues: Sequence[str], room: int, has_unread: bool = False
    ) -> list[Delivery]:
        """Only `room` of the `limit` may be grants. The broker comes last, to say what is revoked by then.

        `has_unread` says that the caller has not yet looked at all that it was given before.
        """
        ours, moves, theirs = deliveries.divide_for_holder(settlement)
        has_unmoved = has_unread or any(map(self._reader.is_ordered, theirs.requeued))
        self._queues, taken = queues, self._taken
        self._reader.set_queues(queues)
        self._is_brokers_turn ^= bool(limit)
        gives_way = self._is_brokers_turn and self._clock() >= self._broker_empty_until
        if has_moved := self._step(ours, moves, 0 if gives_way else room - len(taken), has_unmoved):
            theirs.done += [each.delivery for each in moves]
        else:
            theirs.requeued += moves
        others = self._reader.exchange(theirs, left := max(limit - len(taken), 0))
        if others:
            self._took_at = self._clock()
        if left:
            self._broker_empty_until = -math.inf if others else self._clock() + _EMPTY_FOR
        self._moved += [each.name for each in moves if has_moved]
        if gives_way and room and not (taken or others or moves) and self._has_work(room):
            return self.exchange(Settlement(), limit, queues, room, has_unread)
        self._taken = []
        return taken + others

    def next_step_at(self, has_room: bool) -> float:
        """When `exchange` will have something to do here, by the worker's clock."""
        now, root, has_mail = self._ledger.last
        if has_mail or root.to_review or (has_room and not set(self._queues).isdisjoint(root.ready)):
            return -math.inf
        look = _LOOK_EVERY if not self._is_notified else -math.inf if has_room else _LOOK_WHEN_BUSY
        return min(
            self._looked_at + min(look, root.wakes_at - now if has_room else math.inf),
            self._declare_at if root.waiting or self._declaration.sizes else math.inf,
            self._reader.next_report_at(),
            self._grants.next_report_at(),
        )

    def _notified(self) -> None:
        if not self._is_notified:
            self._is_notified = True
            self._wake()

    def _has_work(self, room: int) -> bool:
        """Whether a step would do anything, besides settling. It reads without the lock, if at all."""
        if self._clock() < self.next_step_at(room > 0):
            return False
        if not self._ledger.last.has_mail:
            self._is_notified, began = False, self._clock()
            self._ledger.peek()
            self._reader.peeked(began)
            self._looked_at = self._clock()
        return bool(self._moved) or self._is_time_to_compare() or self._clock() >= self.next_step_at(room > 0)

    def _is_time_to_compare(self) -> bool:
        is_listed = self._holder.id in self._ledger.last.root.holders
        return is_listed and self._clock() >= self._compared_at + _COMPARE_EVERY

    def _step(self, settlement: Settlement, moves: list[MoveIn], room: int, has_unmoved: bool) -> bool:
        """Returns whether the messages were moved in."""
        if not (settlement or moves or self._last_failed or self._has_work(room)):
            return False
        review_changes(self._ledger)
        deliveries.keep_letters(self._dead_letters, self._holder.id, settlement)
        began, compares = self._clock(), self._last_failed or self._is_time_to_compare()
        self._last_failed, self._is_notified = True, False
        first = partial(self._settle, settlement, began, compares)
        answer = self._ledger.step(first, partial(self._take, moves, room, has_unmoved))
        assert answer
        has_moved, taken = answer
        self._reader.stepped(began)
        self._grants.committed(settlement, len(taken))
        self._looked_at, self._last_failed, self._moved = self._clock(), False, []
        if began >= self._declare_at:
            self._declare_at = began + LEASE / 3
        self._compared_at = began if compares else self._compared_at
        self._taken += taken
        self._steps += bool(taken)
        return has_moved

    def _settle(self, settlement: Settlement, began: float, compares: bool, step: Step) -> None:
        if began >= self._declare_at or not self._declaration.policies.keys().isdisjoint(step.root.retired):
            self._declared_since = self._declared_since or step.now
            step.declarations.declare(self._declaration, self._declared_since)
        self._grants.report(step, settlement, began)
        if compares:
            self._grants.put_back_unknown(step)
        if self._moved:
            step.forget(self._holder.id, self._moved)

    def _take(
        self, moves: list[MoveIn], room: int, has_unmoved: bool, step: Step
    ) -> tuple[bool, list[Delivery]]:
        # Out of touch, it cannot know whether another worker has moved them, and even run them.
        if has_moved := bool(moves) and self._is_owner():
            # For those that do not say when they were sent.
            taken_at = step.now - (self._clock() - self._took_at)
            arrivals = [
                (each.name, replace(each.call, at=each.call.at or taken_at), each.delivery) for each in moves
            ]
            step.move_in(self._holder.id, arrivals)
        self._reader.report(step, has_unmoved or (bool(moves) and not has_moved))
        first, seq = self._steps % (len(self._queues) or 1), self._grants.next_seq
        grants = step.take(self._holder, [*self._queues[first:], *self._queues[:first]], room, seq)
        step.renew(self._holder.id, self._lease)
        return has_moved, deliveries.deliver(step, dict(enumerate(grants, seq)))

    @property
    def is_settled(self) -> bool:
        """False if it may hold something that its caller has not seen."""
        return not (self._last_failed or self._taken)

    def close(self, holds_nothing: bool = False) -> None:
        """After the broker's consumer."""
        self._unwatch()
        if holds_nothing:
            self._reader.leave()
