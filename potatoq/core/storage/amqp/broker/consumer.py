"""One holder's connection: it settles a batch and takes the next, and learns what it holds after a break.

Taking a message needs two commits, one for its copy and one for its acknowledgement. Under load each commit
does both, for successive batches, so an exchange is one round trip.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from potatoq.core.errors import StorageError
from potatoq.core.storage.amqp.broker import browse
from potatoq.core.storage.amqp.broker.delays import open_arrival, payload_of
from potatoq.core.storage.amqp.broker.held import HeldLog
from potatoq.core.storage.amqp.broker.intake import Intake
from potatoq.core.storage.amqp.broker.journal import AMQPJournal
from potatoq.core.storage.amqp.broker.locks import lock, unlock
from potatoq.core.storage.amqp.broker.moving import Move
from potatoq.core.storage.amqp.broker.repeats import REPEATS, Repeats, repeat_of
from potatoq.core.storage.amqp.broker.topology import creating, declare_returns, is_quorum, is_temporary
from potatoq.core.storage.amqp.connection.channel import Channel
from potatoq.core.storage.amqp.connection.codec import Arrival
from potatoq.core.storage.amqp.connection.link import Link
from potatoq.core.storage.amqp.connection.server import probe, survey
from potatoq.core.storage.ports.queues import Delivery, Holder, QueueSpec, Requeue, Settlement
from potatoq.core.wire.head import task_of

if TYPE_CHECKING:
    from potatoq.core.storage.amqp.broker import AMQPBroker

IN_TOUCH_SECONDS = 0.2
# Short, so that the server soon frees the lock of a connection that broke, and what it had sent ahead.
MAX_HEARTBEAT = 5
UNPARK_SECONDS = 1.0  # by which a parked message may be late


class AMQPConsumer:
    acknowledge = None

    def __init__(self, broker: AMQPBroker, holder: Holder, queues: Sequence[QueueSpec], lease: float) -> None:
        self.revocation_mark = 0
        self.journal = AMQPJournal(broker.server, broker.registry, holder.id)
        self._broker = broker
        self._holder = holder
        self._lease = lease
        self._log = HeldLog(holder.id)
        self._repeats = Repeats(broker.server, broker.clock, broker.registry, holder.id)
        self._link: Link | None = None
        self._channel: Channel | None = None
        self._intake: Intake
        self._notices: list[Arrival] = []
        self._arrivals: list[Arrival] = []  # of the copies that are coming
        self._taken: list[Delivery] = []  # held, and still to be handed out
        self._ordered = [each.encode() for each in holder.ordered_tasks]
        self._flushed_at, self._returning_until = 0.0, -math.inf
        self._seq = self._acknowledged = self._handed_out = 0
        self._has_connected = False
        self._asked_at = self._enrolled_at = 0.0
        self._queues = list({queue.name: queue for queue in queues}.values())

    def exchange(self, settlement: Settlement, limit: int) -> list[Delivery]:
        with self._session() as channel:
            intake = self._intake
            if limit > 0:
                intake.prepare(limit, self._copied())
                if not self._log.coming and (arrivals := intake.take(limit)):
                    self._commit(channel, settlement, arrivals)
                    settlement = Settlement()
            count = min(limit, len(self._log.coming))
            if has_enough := 0 < count == limit and not intake.is_streaming:
                intake.unsubscribe()
            ahead = intake.take_ahead(limit - len(self._log.coming) + count) if count else []
            if taken := self._commit(channel, settlement, ahead, count):
                self._taken += taken
                intake.note_batch()
            self._keep_in_touch(channel)
            if has_enough:
                self._hand_back(channel)
        return self._hand_out()

    def take_from(self, line: str, limit: int) -> list[Delivery]:
        with self._session() as channel:
            census = probe(channel.link, line) if limit > 0 else None
            if ready := census and (census.ready or browse.count(channel.link, line)):
                self._broker.mover.use_line(channel.link, line, self._queues)
                self._taken += self._take(channel, self._intake.fetch_from(line, min(limit, ready)))
            self._keep_in_touch(channel)
        return self._hand_out()

    def _hand_out(self) -> list[Delivery]:
        taken, self._taken, self._handed_out = self._taken, [], self._acknowledged
        return taken

    def flush(self) -> bool:
        with self._session() as channel:
            # Each queue answers after what it has sent.
            channel.census(*self._intake.subscribed())
            self._take_ordered(channel)
        flushed_at, self._flushed_at = self._flushed_at, time.monotonic()
        return self._returning_until < flushed_at

    def _take_ordered(self, channel: Channel) -> None:
        self._forget_copies()
        if arrivals := self._intake.pick(self._is_ordered):
            self._taken += self._take(channel, arrivals)

    def _is_ordered(self, arrival: Arrival) -> bool:
        may_be = any(name in arrival.properties for name in self._ordered)
        return may_be and task_of(payload_of(arrival)) in self._holder.ordered_tasks

    def _note_return(self, seconds: float = 0.0) -> None:
        self._returning_until = max(self._returning_until, time.monotonic() + seconds)

    def _take(self, channel: Channel, arrivals: list[tuple[str, Arrival]]) -> list[Delivery]:
        self._forget_copies()
        self._commit(channel, Settlement(), arrivals)
        return self._commit(channel, Settlement(), count=len(self._log.coming))

    def _copied(self) -> set[str]:
        return {each.queue for each in self._log.coming}

    def _forget_copies(self) -> None:
        self._intake.put_back([each.queue for each in self._log.coming], self._arrivals)
        self._log.coming, self._arrivals = [], []

    def _commit(
        self,
        channel: Channel,
        settlement: Settlement,
        arrivals: Sequence[tuple[str, Arrival]] = (),
        count: int = 0,
    ) -> list[Delivery]:
        """Settle, copy these arrivals, and acknowledge and return the first `count` of the earlier copies."""
        link, log = channel.link, self._log
        if not (self._broker.holdings.apply(link, log, settlement, self._queues) or arrivals or count):
            return []
        taken, tags = self._log.coming[:count], [each.tag for each in self._arrivals[:count]]
        del self._log.coming[:count], self._arrivals[:count]
        log.held.update({each.seq: each for each in taken})
        copies = self._copy(link, arrivals, tags)
        log.write(channel, copies)
        channel.ack(tags)
        self._acknowledged = taken[-1].seq if taken else self._acknowledged
        self._asked_at = time.monotonic()
        channel.commit()
        if channel.returned:  # the log was deleted
            channel.returned.clear()
            log.declare(link, self._replicated())
            log.write(channel)
            channel.commit()
        return taken

    def _copy(self, link: Link, arrivals: Sequence[tuple[str, Arrival]], spent: list[int]) -> list[Delivery]:
        """Make the copies. The tags of repeats that are dropped, or parked for now, are added to `spent`."""
        opened = [(queue, arrival, *open_arrival(arrival)) for queue, arrival in arrivals]
        is_in_doubt = self._repeats.is_in_doubt
        if doubted := [each for each in opened if each[3] and is_in_doubt(each[0], each[3])]:
            verdicts = self._repeats.judge(link, [(queue, send_id) for queue, _, _, send_id in doubted])
            now, unwanted, parked = self._broker.clock.now(link), set(), []
            for (queue, arrival, payload, send_id), verdict in zip(doubted, verdicts, strict=True):
                if verdict is not True:
                    unwanted.add(arrival.tag)
                if isinstance(verdict, float):
                    parked.append(Move(queue, payload, now + verdict, repeat_of(send_id)))
                    if self._is_ordered(arrival):
                        self._note_return(verdict + UNPARK_SECONDS)
            if parked:
                self._broker.mover.send(link, parked, self._queues)
            spent += unwanted
            opened = [each for each in opened if each[1].tag not in unwanted]
        copies = [Delivery(seq, each[0], each[2]) for seq, each in enumerate(opened, self._seq + 1)]
        self._seq += len(copies)
        self._log.coming += copies
        self._arrivals += [each[1] for each in opened]
        return copies

    def _keep_in_touch(self, channel: Channel) -> None:
        now = time.monotonic()
        if now - self._enrolled_at > self._lease / 10:
            self._enrol(channel.link)
        elif now - self._asked_at > IN_TOUCH_SECONDS:
            channel.ping()
            self._asked_at = now
        notices, self._notices[:] = self._notices[:], []
        marks = [int(each.body) for each in notices if each.exchange != REPEATS]
        self.revocation_mark = max([self.revocation_mark, *marks])
        if len(marks) < len(notices):
            self._repeats.answer(channel.link)

    def _enrol(self, link: Link) -> None:
        self._enrolled_at = self._asked_at = time.monotonic()
        self._broker.registry.enrol(link, self._holder, self._lease)

    def release(self) -> bool:
        with self._session() as channel:
            self._intake.note_pause()
            if self._hand_back(channel, quiet_too=True):
                return False
            names = {each.queue for each in self._log.held.values()}
            waiting = any(census.ready for census in survey(channel.link, names).values())
            return not (waiting or self._intake.has_any())

    def _hand_back(self, channel: Channel, quiet_too: bool = False) -> bool:
        """Returns whether the server had sent anything ahead."""
        self._forget_copies()
        if self._ordered:
            self._intake.unsubscribe(quiet_too)
            channel.sync()
            self._take_ordered(channel)
        at_limit, count, must_close = self._intake.release(quiet_too)
        if at_limit:
            self._commit(channel, Settlement(requeued=list(map(Requeue, self._take(channel, at_limit)))))
        if must_close:
            self._open_channel(channel.link)
        return count > 0

    def wait(self, timeout: float, wake_fd: int | None = None) -> None:
        with self._session() as channel:
            self._intake.listen(self._copied())
            channel.wait(
                lambda: self._log.coming or self._notices or self._intake.has_any(), timeout, wake_fd
            )

    def set_queues(self, queues: Sequence[QueueSpec]) -> None:
        self._queues = list({queue.name: queue for queue in queues}.values())
        if self._link and self._link.is_open:
            with contextlib.suppress(StorageError), self._session() as channel:
                self._open_channel(channel.link)

    def close(self) -> None:
        self.journal.close()
        link, channel = self._link, self._channel
        self._link = self._channel = None
        if link is None:
            return
        with contextlib.closing(link), contextlib.suppress(StorageError):
            if channel:
                channel.close()
            if not self._log.held:
                self._broker.holdings.forget(link, self._holder.id, self.journal.queue)
            unlock(link, self._log.lock)

    @contextlib.contextmanager
    def _session(self) -> Iterator[Channel]:
        try:
            if self._link:
                with contextlib.suppress(StorageError):
                    self._link.drain()
            if not (self._link and self._link.is_open):
                self._channel = None
                heartbeat = min(self._lease / 3, self._broker.heartbeat or MAX_HEARTBEAT, MAX_HEARTBEAT)
                self._link = self._broker.server.connect(max(int(heartbeat), 1))
                self._resume(self._link)
            if self._channel is None or self._channel.error:
                self._open_channel(self._link)
            assert self._channel
            yield self._channel
        except BaseException:
            if self._link:
                self._link.close()
            raise

    def _replicated(self) -> bool:
        return any(map(is_quorum, self._queues)) or self._broker.server.has_failover

    def _resume(self, link: Link) -> None:
        """Learn what is held. Others may have settled some, and a failed commit may have taken more."""
        log, broker = self._log, self._broker
        lock(link, log.lock)
        self._enrol(link)
        if not log.exists(link):
            log.declare(link, self._replicated())
        log.load(link)
        if self._has_connected:
            self._taken = []
            self._note_return()
        else:
            self._seq = self._acknowledged = self._handed_out = max(log.held, default=0)
            self._has_connected = True
        # After a crash the log also has copies whose originals were never acknowledged.
        log.held = {seq: each for seq, each in log.held.items() if seq <= self._acknowledged}
        declare_returns(link)
        strays = [Requeue(each) for seq, each in log.held.items() if seq > self._handed_out]
        broker.holdings.apply(link, log, Settlement(requeued=strays), self._queues)
        log.write(link.confirming)
        link.confirming.sync()
        self.journal.verify(link)
        mark = broker.revocations.follow(channel := link.channel(), log.lock, self._notices)
        self.revocation_mark = max(self.revocation_mark, mark)
        self._repeats.follow(channel, log.lock)

    def _open_channel(self, link: Link) -> None:
        if self._channel and (self._arrivals or self._intake.has_any() or self._intake.subscribed()):
            self._note_return()
        self._log.coming, self._arrivals = [], []
        # The old channel is closed last, or a queue that deletes itself would go.
        with self._channel or contextlib.nullcontext():
            self._channel = link.channel().with_transactions()
            with creating(link) if any(map(is_quorum, self._queues)) else contextlib.nullcontext():
                self._intake = Intake(self._channel, self._queues)
        self._broker.registry.list_queues(
            link, [queue.name for queue in self._queues if not is_temporary(queue)]
        )
