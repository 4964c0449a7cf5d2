"""Takes messages from SQS for one holder."""

from __future__ import annotations

import math
import random
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from potatoq.core.errors import StorageError
from potatoq.core.storage import lines
from potatoq.core.storage.ports.queues import (
    Delivery,
    Holder,
    Journal,
    Outgoing,
    QueueSpec,
    Requeue,
    Settlement,
)
from potatoq.core.storage.sqs.inbox import Inbox, Received, by_queue
from potatoq.core.storage.sqs.messages import LONGEST_DELAY, copies_queue, copy_of, read_copy
from potatoq.core.storage.sqs.options import LONGEST_HIDING
from potatoq.core.storage.sqs.settling import Settler
from potatoq.core.storage.waiting import wait_for
from potatoq.core.support.ids import uuid

if TYPE_CHECKING:
    from potatoq.core.storage.sqs import SQSBroker

_KEPT_WITHOUT_SLOT = 1.0  # seconds, after which other workers may have a message
_SHORT_WAIT = 2.0  # SQS delays by whole seconds, so the rest of an ETA is spent here
_LONGEST_LINE = 1000
_RESENT_AFTER = LONGEST_HIDING - 3600  # a message that waits here, before SQS stops hiding it


class SQSConsumer:
    """A message that waits in a line, or for its ETA in a FIFO queue, is kept here, hidden in SQS."""

    flush = None

    def __init__(self, broker: SQSBroker, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> None:
        self._service, self._state = broker.service, broker.state
        self._copies_queue = copies_queue(holder.id)
        self._copies = self._state.queues.consumer(holder, [self._copies_queue], lease)
        self._settler = Settler(broker, lambda settlement: self._copies.exchange(settlement, 0))
        self._inbox = Inbox(self._service, lease)
        self._held: dict[int, Received] = {}  # by seq
        self._deleted: set[int] = set()  # of those
        self._parked: dict[Received, float] = {}  # with when each is due
        self._leaving: dict[Received, float] = {}  # likewise, but then sent anew
        self.lines: dict[str, deque[Received]] = {}
        self._wanted = 1
        self._error: StorageError | None = None
        self.set_queues(queues)

    @property
    def journal(self) -> Journal | None:
        return self._copies.journal

    @property
    def revocation_mark(self) -> int:
        return self._copies.revocation_mark

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        names = [queue.name for queue in queues]
        self._inbox.set_queues(names)
        waiting = [*self._parked, *self._leaving, *(each for line in self.lines.values() for each in line)]
        self._stop_waiting([each for each in waiting if each.receipt.queue not in names])
        self._put_back(self._inbox.give_up())

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        held = {each.seq: self._held[each.seq] for each in deliveries if each.seq not in self._deleted}
        try:
            if any(each.has_lapsed for each in held.values()):
                raise StorageError(
                    "A message could not be kept hidden in SQS, so another worker may have it."
                )
            for name, messages in by_queue(held.values()).items():
                for each in messages:
                    each.may_be_deleted = True
                if refusals := self._service.queue(name).delete([each.receipt.handle for each in messages]):
                    raise StorageError(f"SQS would not delete a message: {refusals[0]}")
                self._deleted.update(seq for seq, each in held.items() if each in messages)
                self._inbox.forget(messages, waits=False)
        except StorageError as error:
            self._error = error  # for the next exchange, whose caller reports outages and pauses
            raise

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        self._plan(settlement)
        self._settler.carry_out()
        requeued = [each.delivery for each in settlement.requeued]
        ended = [*settlement.done, *requeued, *(each for each, _ in settlement.dead)]
        copies = Settlement(done=[each.receipt for each in ended])
        if error := self._error:
            self._error = None
            raise error
        if limit <= 0:
            return self._copies.exchange(copies, 0)
        self._wanted, now = limit, time.time()
        due = [each for each, at in self._parked.items() if at <= now][:limit]
        taken = deque(due + self._inbox.take(limit - len(due)) if len(due) < limit else due)
        count = len(taken)
        for each in due:
            del self._parked[each]
        try:
            return self._hand_out(taken, copies)
        finally:
            self._inbox.put_back(list(taken))
            self._inbox.poll(limit - (count - len(taken)))

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        waiting = self.lines.get(line, deque())
        taken = deque(waiting.popleft() for _ in range(min(limit, len(waiting))))
        try:
            return self._hand_out(taken, Settlement(), line) if taken else []
        finally:
            waiting.extendleft(reversed(taken))

    def _hand_out(self, taken: deque[Received], settlement: Settlement, line: str = "") -> list[Delivery]:
        """Hold copies of these in the state broker. Those that this fails for are left in `taken`."""
        for each in taken:
            each.receipt.tag = uuid()  # so that a copy which an earlier failure left behind is known as such
        by_tag = {each.receipt.tag: each for each in taken}
        if taken:
            copies = [Outgoing(self._copies_queue, copy_of(each.receipt, each.payload)) for each in taken]
            self._state.queues.send(copies)
        deliveries, stale = [], []
        for copy in self._copies.exchange(settlement, len(taken) and len(taken) + 10):
            receipt, payload = read_copy(copy)
            if receipt and (message := by_tag.get(receipt.tag)):
                deliveries.append((message, Delivery(copy.seq, line or receipt.queue, payload, copy)))
            else:
                stale.append(copy)
        if stale:
            with suppress(StorageError):
                self._copies.exchange(Settlement(done=stale), 0)
        for message, delivery in deliveries:
            taken.remove(message)
            self._held[delivery.seq] = message
        return [delivery for _, delivery in deliveries]

    def _plan(self, settlement: Settlement) -> None:
        for delivery in settlement.done:
            if (message := self._held.pop(delivery.seq, None)) and delivery.seq not in self._deleted:
                self._inbox.forget([message], waits=False)
                self._settler.delete(message)
            self._deleted.discard(delivery.seq)
        for delivery, letter in settlement.dead:
            self._deleted.discard(delivery.seq)
            if message := self._held.pop(delivery.seq, None):
                self._let_go(message)
                self._settler.bury(message, delivery.receipt, letter)
        for requeue in settlement.requeued:
            self._deleted.discard(requeue.delivery.seq)
            if message := self._held.pop(requeue.delivery.seq, None):
                self._requeue(message, requeue)
        now = time.time()
        waiting = [*self._parked, *(line[0] for line in self.lines.values() if line)]
        old = [each for each in waiting if each.has_lapsed or now - each.receipt.at > _RESENT_AFTER]
        if old := old + [each for each, due in self._leaving.items() if due <= now]:
            self._stop_waiting(old, anew=True)

    def _requeue(self, message: Received, requeue: Requeue) -> None:
        now, due = time.time(), requeue.due
        line = requeue.to if requeue.to and lines.is_line(requeue.to) else None
        if requeue.payload and (due or line):
            due = max(due or 0, now + _SHORT_WAIT)  # an unknown task, which other workers must get to see
        elif line and len(waiting := self.lines.setdefault(line, deque())) < _LONGEST_LINE:
            waiting.append(message)
            return
        elif line:
            due = now + random.uniform(_SHORT_WAIT, LONGEST_DELAY)
        if due and (message.receipt.group or (due - now <= _SHORT_WAIT and not requeue.payload)):
            message.payload = requeue.payload or message.payload
            (self._leaving if requeue.payload else self._parked)[message] = due
        else:
            self._let_go(message)
            self._settler.put_back(message, requeue.payload, due)

    def _let_go(self, message: Received) -> None:
        """It may return to SQS, so those behind it in its group must too."""
        self._inbox.forget([message])
        self._put_back(self._inbox.give_up(behind=message))

    def _put_back(self, messages: list[Received]) -> None:
        for each in messages:
            self._settler.put_back(each)

    def _stop_waiting(self, messages: list[Received], anew: bool = False) -> None:
        leaving, dues = set(messages), self._parked
        self._parked = {each: due for each, due in self._parked.items() if each not in leaving}
        self._leaving = {each: due for each, due in self._leaving.items() if each not in leaving}
        self.lines = {name: deque(m for m in line if m not in leaving) for name, line in self.lines.items()}
        for each in messages:
            self._let_go(each)
            self._settler.put_back(each, due=None if each.receipt.group else dues.get(each), anew=anew)

    def release(self) -> bool:
        """The next exchange tells SQS. True, since calls wait for a slot here only after a failure."""
        self._put_back(self._inbox.give_up(before=time.time() - _KEPT_WITHOUT_SLOT))
        return True

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        until = min(time.time() + timeout, *self._parked.values(), math.inf)
        while True:
            self._inbox.news.clear()
            if self._inbox.has_news or time.time() >= until:
                return
            pause = min(self._inbox.poll(self._wanted), until - time.time())
            if wake_fd in wait_for((self._inbox.news.fd, wake_fd), pause):
                return

    def close(self) -> None:
        self.set_queues([])
        self._inbox.close()
        with suppress(StorageError):  # they come back when their hiding ends
            self._settler.carry_out()
        self._copies.close()
