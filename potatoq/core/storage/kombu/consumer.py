"""Takes one message at a time, since a transport may block in a fetch and can only give back by sending."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections import deque
from collections.abc import Sequence
from typing import Any

from kombu.common import maybe_declare

from potatoq.core.errors import StorageError
from potatoq.core.storage.kombu import held
from potatoq.core.storage.kombu.transport import Link, Transport, message_of
from potatoq.core.storage.ports import Broker
from potatoq.core.storage.ports.queues import (
    Delivery,
    Holder,
    Journal,
    Outgoing,
    QueueSpec,
    Requeue,
    Settlement,
)
from potatoq.core.wire.envelope import unpack

SHORTEST_PAUSE = 0.02
LONG_POLL = 0.2


class KombuConsumer:
    flush = None

    def __init__(
        self, transport: Transport, state: Broker, holder: Holder, queues: Sequence[QueueSpec], lease: float
    ) -> None:
        self._transport = transport
        self._state = state
        self._holder_id = holder.id
        self._link = Link(transport)
        self._copies = state.queues.consumer(holder, [held.own_queue(holder.id)], lease)
        self._unacknowledged: dict[str, Any] = {}  # kombu's messages, by the delivery tag of their copies
        self._handed_out: set[int] = set()
        self._pause = SHORTEST_PAUSE
        self._look_at = 0.0
        self.set_queues(queues)

    @property
    def journal(self) -> Journal | None:
        return self._copies.journal

    @property
    def revocation_mark(self) -> int:
        return self._copies.revocation_mark

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        self._queues = deque(queue.as_kombu() for queue in queues)
        self._look_at = 0.0

    def acknowledge(self, deliveries: Sequence[Delivery]) -> None:
        """For tasks that are about to start and must not start twice."""
        for delivery in deliveries if self._unacknowledged else ():
            tag = unpack(delivery.payload).properties["delivery_tag"]
            if fetched := self._unacknowledged.pop(tag, None):
                with self._link.channel():
                    fetched.ack()

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        settlement = self._fill_lines(settlement)
        copies = self._copies.exchange(self._settle_originals(settlement), min(limit, 1))
        if limit > 0 and not copies:
            asked_at, fetched = time.monotonic(), self._fetch()
            if time.monotonic() - asked_at >= LONG_POLL:
                # The lease and the mark are stale. The caller would think the same of a batch, so it waits.
                self._copies.exchange(Settlement(), 0)
            elif fetched:
                copies = self._copies.exchange(Settlement(), 1)
        return self._hand_out(copies)

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        return self._hand_out(self._copies.take_from(line, limit))

    def release(self) -> bool:
        """False, since a message that is put back is sent anew, behind all that waits."""
        return False

    def _hand_out(self, copies: list[Delivery]) -> list[Delivery]:
        self._handed_out.update(each.seq for each in copies)
        return [held.as_fetched(each) for each in copies]

    def _fill_lines(self, settlement: Settlement) -> Settlement:
        """The transport is told only once a message is safe in its line. Returns the other outcomes."""
        if not (lined := [each for each in settlement.requeued if held.ends_in_line(each)]):
            return settlement
        self._copies.exchange(held.with_copies(Settlement(requeued=lined)), 0)
        for requeue in lined:
            self._let_go(requeue.delivery)
        rest = [each for each in settlement.requeued if not held.ends_in_line(each)]
        return Settlement(settlement.done, rest, settlement.dead)

    def _settle_originals(self, settlement: Settlement) -> Settlement:
        """Returns what is left to do to the copies. A parked message stays this holder's."""
        done, parked = list(settlement.done), []
        for requeue in settlement.requeued:
            if requeue.due is not None and requeue.to is None:
                parked.append(requeue)
            else:
                done.append(requeue.delivery)
                if requeue.delivery.seq in self._handed_out:
                    held.send_back(self._transport, requeue)
                    self._look_at = 0.0
            self._handed_out.discard(requeue.delivery.seq)
        for delivery in done + [each for each, _ in settlement.dead]:
            self._let_go(delivery)
        return held.with_copies(Settlement(done, parked, settlement.dead))

    def _let_go(self, delivery: Delivery) -> None:
        self.acknowledge([delivery])
        self._handed_out.discard(delivery.seq)

    def _fetch(self) -> bool:
        if time.monotonic() < self._look_at:
            return False
        for _ in range(len(self._queues)):
            queue = self._queues[0]
            self._queues.rotate(-1)
            with self._link.channel() as channel:
                maybe_declare(queue, channel)
                fetched = queue.bind(channel).get(no_ack=False)
            if fetched is not None:
                self._copy(queue.name, fetched)
                self._pause = SHORTEST_PAUSE
                return True
        # Each look may be a request that is paid for.
        self._look_at = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, self._transport.polling_interval)
        return False

    def _copy(self, queue: str, fetched: Any) -> None:
        message, tag = message_of(fetched), str(uuid.uuid4())
        message.properties |= {held.SOURCE: queue, "delivery_tag": tag}
        try:
            self._state.queues.send([Outgoing(held.own_queue(self._holder_id), message)])
        except StorageError:
            with self._link.channel():
                fetched.requeue()
            raise
        if self._transport.redelivers:
            self._unacknowledged[tag] = fetched
        else:
            with self._link.channel():
                fetched.ack()

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        self._copies.wait(max(min(timeout, self._look_at - time.monotonic()), 0), wake_fd)

    def close(self) -> None:
        with contextlib.suppress(StorageError):
            for delivery in held.parked_in(self._state, self._copies, self._holder_id):
                held.send_back(self._transport, Requeue(delivery))
                self.acknowledge([delivery])
        self._copies.close()
        self._link.close()
