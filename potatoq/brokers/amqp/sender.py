"""Publishing tasks, with one wait for them all.

They go in a transaction with a receipt. Confirmations are used instead for a user who may not declare a queue
of receipts, and for queues that refuse messages when full, since only confirmations tell which were refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from potatoq.brokers.amqp.attempt import Attempt, Unfinished
from potatoq.brokers.amqp.letters import QUEUE_FULL, bury
from potatoq.brokers.amqp.receipts import Receipts
from potatoq.brokers.amqp.roster import Roster
from potatoq.brokers.amqp.topology import declare_target, is_temporary, refuses_when_full
from potatoq.brokers.ports.queues import Outgoing, QueueSpec, StagedSend
from potatoq.drivers.amqp.errors import Rejection, Unanswered
from potatoq.drivers.amqp.link import Link
from potatoq.drivers.amqp.server import Server
from potatoq.drivers.turns import Turns
from potatoq.exceptions import StorageError, StorageRefused

_NO_RECEIPTS = object()


class Sender:
    def __init__(self, server: Server, roster: Roster, confirm: bool, turns: Turns | None) -> None:
        self._server = server
        self._roster = roster
        self._confirm = confirm
        self._turns = turns
        self._refusing: set[str] = set()  # queues that were declared to refuse messages, or seen to
        self._unfinished = Unfinished()

    def send(self, messages: Sequence[Outgoing]) -> None:
        if messages:
            self._try(self._unfinished.resume(messages) or Attempt(messages), None)

    def stage(self, messages: Sequence[Outgoing]) -> StagedSend:
        return partial(self._try, Attempt(messages))

    def _try(self, attempt: Attempt, meanwhile: Callable[[], None] | None) -> None:
        turn = None
        try:
            turn = self._turns and self._turns.take()
            self._send(attempt, meanwhile)
        except StorageError as error:
            if not isinstance(error, Unanswered):
                attempt.give_up()
            self._unfinished.keep(attempt)
            raise
        finally:
            if turn:
                turn.release()

    def _send(self, attempt: Attempt, meanwhile: Callable[[], None] | None) -> None:
        queues = attempt.queues
        if in_doubt := None if attempt.channel else attempt.receipts:
            self._server.drop_idle()  # what broke one link has most likely broken those too
        with self._server.borrow(again=attempt.channel.link if attempt.channel else None) as link:
            if attempt.partly_refused:
                bury(link, attempt.tasks, QUEUE_FULL)
                return
            if in_doubt:
                attempt.drop_what_arrived(link, in_doubt)
                if not attempt.tasks:
                    return
            if not link.declared.issuperset(queues):
                self._declare(link, [queue for name, queue in queues.items() if name not in link.declared])
            self._publish(link, attempt, meanwhile)
            if attempt.tasks:
                self._declare(link, list(queues.values()))  # one may have been deleted since
                self._publish(link, attempt)
        if strays := attempt.tasks:
            raise StorageRefused(
                f"RabbitMQ at {link.url} has no queue for {len(strays)} message(s) sent to exchange "
                f"{strays[0].exchange!r} with routing key {strays[0].key!r}. Bind one in task_queues."
            )

    def _publish(self, link: Link, attempt: Attempt, meanwhile: Callable[[], None] | None = None) -> None:
        try:
            if (channel := attempt.channel) is None:
                if receipts := self._receipts_for(link, attempt):
                    channel = receipts.channel
                else:
                    channel = link.confirming if self._confirm else link.unconfirmed
                attempt.publish(channel, receipts)
            if meanwhile:
                meanwhile()
            attempt.finish(channel)
        except Rejection as error:
            if attempt.receipts and link.is_open:
                self._note_rejection(link, attempt, attempt.receipts, error)
            raise

    def _receipts_for(self, link: Link, attempt: Attempt) -> Receipts | None:
        if (
            not self._confirm
            or _NO_RECEIPTS in link.declared
            or not self._refusing.isdisjoint(attempt.queues)
        ):
            return None
        receipts = link.attachment = link.attachment or Receipts(link)
        try:
            receipts.begin()
        except Rejection:  # for want of permission, or by a limit on queues
            if not link.is_open:
                raise
            link.declared.add(_NO_RECEIPTS)
            return None
        return receipts

    def _note_rejection(self, link: Link, attempt: Attempt, receipts: Receipts, error: Rejection) -> None:
        """The server has closed the channel, which leaves no doubt for a receipt to settle."""
        attempt.channel = attempt.receipts = None
        receipts.discard(link)
        if receipts.name in str(error):
            raise StorageError(f"RabbitMQ at {link.url}: a queue of receipts was deleted") from error
        if error.commit_was_partial:
            self._refusing.update(attempt.queues)
            attempt.partly_refused = len(attempt.tasks) > 1
            if attempt.partly_refused:
                raise StorageRefused(
                    f"RabbitMQ at {link.url} did not take some of {len(attempt.tasks)} messages. Full queue?"
                ) from error
            raise StorageError(f"RabbitMQ at {link.url} did not take 1 message(s). Full queue?") from error

    def _declare(self, link: Link, queues: list[QueueSpec]) -> None:
        for queue in queues:
            declare_target(link.confirming, queue)
        counts = link.confirming.census()
        link.declared.update(queue.name for queue in queues)
        self._refusing.update(queue.name for queue in queues if refuses_when_full(queue))
        # Workers list the queues that they consume. Those that nobody consumes matter most.
        idle = [name for name, census in counts.items() if not census.consumers]
        self._roster.try_to_list(
            link, [each.name for each in queues if each.name in idle and not is_temporary(each)]
        )
