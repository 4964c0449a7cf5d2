"""Which of the messages just taken may run, and where the others wait. Bodies are seldom decoded here."""

from __future__ import annotations

import logging
from typing import Any

from potatoq.core.errors import StorageError
from potatoq.core.flow.deliveries import FIRST_SEQ
from potatoq.core.run.accounts import Accounts
from potatoq.core.run.calls import Call, is_periodic, with_headers
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.filing import Filing, no_rules
from potatoq.core.run.peers import Peers
from potatoq.core.run.rate_limits import RateLimits
from potatoq.core.run.request import Context
from potatoq.core.run.revocations import Revocations
from potatoq.core.storage import lines
from potatoq.core.storage.ports.queues import Delivery, Requeue
from potatoq.core.wire.envelope import Message, unpack
from potatoq.core.wire.head import plain_head
from potatoq.core.wire.serializers import Decoder
from potatoq.core.wire.task import (
    REVOKED_HEADER,
    UNKNOWN_HEADER,
    instant,
)

logger = logging.getLogger("celery.worker.consumer")

_CLOCK_TRUSTED_FOR = 10.0
_UNKNOWN_PAUSES = 0.1, 10.0  # the least and the most, before an unknown task is offered to workers again


class Admission:
    def __init__(
        self, context: WorkerContext, revocations: Revocations, rate_limits: RateLimits, accounts: Accounts
    ) -> None:
        self._context, self._app = context, context.app
        self._revocations, self._rate_limits, self._accounts = revocations, rate_limits, accounts
        self._peers = Peers(context)
        self._decoder = Decoder(context.app.settings.accept_content)
        # The tasks with no rate limit, and whether they are `acks_late`.
        self._unlimited: dict[str, bool] = {}
        self._digests: dict[str, str] = {}  # of the rules of the tasks whose calls have been granted
        self._filing = Filing(self._decoder, context.app.broker.traits)
        self._clock_offset, self._clock_read_at = 0.0, -_CLOCK_TRUSTED_FOR

    def changed(self) -> None:
        self._unlimited, self._digests = {}, {}

    def admit(self, delivery: Delivery) -> Call | Requeue | None:
        """A call to start, or how the message is to wait, or None if it is not to run.

        One that cannot be read is a call too, since its executor records that. Raises StorageError.
        """
        head = plain_head(delivery.payload)
        if head and delivery.seq >= FIRST_SEQ:
            if self._digests.get(head.task) == delivery.receipt.digest and not delivery.receipt.discard:
                return Call(delivery, head.id, head.task, False, head)
        elif head and (acks_late := self._unlimited.get(head.task)) is not None:
            return Call(delivery, head.id, head.task, acks_late, head)
        call = Call(delivery)
        try:
            return self._examine(call, unpack(delivery.payload))
        except StorageError:
            raise
        except Exception:
            return call

    def _examine(self, call: Call, message: Message) -> Call | Requeue | None:
        headers, request = message.headers, None
        call.id, call.name = _text(headers.get("id")), _text(headers.get("task"))
        if "task" not in headers or is_periodic(headers):  # protocol 1 has its headers in the body
            request = Context.from_message(message, self._decoder, self._context.hostname)
            headers, call.id, call.name = vars(request), request.id, request.task
        if not call.name:
            return call
        call.stamps = headers.get("stamps")
        now = self._now() if headers.get("eta") or headers.get("expires") else 0.0
        if headers.get("expires"):
            call.expires_at = self._context.clock() + (instant(headers["expires"]) - now)
        if call.name not in self._app.tasks:
            return self._wait_for_another_worker(call, headers)
        call.periodic = request if is_periodic(headers) else None
        if is_granted := call.delivery.seq >= FIRST_SEQ:
            call.discard = call.delivery.receipt.discard or None
        self.check(call)
        if call.discard:
            self._rate_limits.passed_over(call.name)
            return call
        if is_granted:
            return self._admit_granted(call)
        if policy := self._app.tasks[call.name]._policy:
            return self._filing.move_in(call.delivery, message, policy)
        if headers.get("eta") and (due := instant(headers["eta"])) > now:
            self._accounts.received(call)
            return Requeue(call.delivery, due=due)
        return self._let_in(call, call.name)

    def _let_in(self, call: Call, name: str) -> Call | Requeue | None:
        if not self._rate_limits.spacing(name):
            may_run_again = self._app.settings.max_deliveries > 1
            self._unlimited[name] = bool(self._app.tasks[name].acks_late and may_run_again)
        elif line := self._rate_limits.admit(name, call.delivery.queue):
            return Requeue(call.delivery, to=line)
        else:
            call.has_turn = True
        is_admitted = False
        try:
            is_admitted = self._may_run(call)
        finally:
            if call.has_turn and not is_admitted:
                self._rate_limits.used(name, has_started=False)
        return call if is_admitted else None

    def _may_run(self, call: Call) -> bool:
        if reason := call.periodic and self._accounts.runs.admit(call.periodic):
            logger.info("Skipping %r[%r]: %s", call.name, call.id, reason)
        return not reason

    def _admit_granted(self, call: Call) -> Call | Requeue | None:
        """The rules that count are this worker's, which a deploy may have changed since the call was sent."""
        policy = self._app.tasks[call.name]._policy or no_rules(call.name)
        self._digests[call.name] = policy.digest
        if call.delivery.receipt.digest not in (policy.digest, ""):
            return self._filing.refile(call.delivery, policy)
        return call if self._may_run(call) else None

    def check(self, call: Call) -> None:
        """Mark a call that has expired or is revoked."""
        if call.expires_at and call.expires_at <= self._context.clock():
            call.discard = "expired"
        elif self._revocations.version:
            if self._revocations.covers(call.id, call.stamps):
                call.discard = "revoked"
            elif call.delivery.seq >= FIRST_SEQ and (
                revoked := list(filter(self._revocations.covers, call.delivery.receipt.members))
            ):
                call.delivery.payload = with_headers(call.delivery, {REVOKED_HEADER: revoked})

    def _wait_for_another_worker(self, call: Call, headers: dict[str, Any]) -> Call | Requeue:
        """Put off a call of an unknown task, since in a rolling deploy another worker may know it."""
        now, patience = self._now(), self._app.settings.unknown_wait
        if lines.is_line(queue := call.delivery.queue):
            return Requeue(call.delivery, to=lines.queue_of(queue))
        if headers.get("eta") and (due := instant(headers["eta"])) > now and patience:
            return Requeue(call.delivery, due=due)
        if patience and self._peers.would_take_from(line := lines.name_of(call.name, queue)):
            return Requeue(call.delivery, with_headers(call.delivery, {UNKNOWN_HEADER: now}), to=line)
        since = headers.get(UNKNOWN_HEADER)
        since = since if isinstance(since, float) else now
        if (left := since + patience - now) <= 0:
            return call
        if since == now:
            logger.warning(
                "Received unregistered task of type %.200r. It waits up to %g s for a worker that knows it. "
                "Does this worker import the task's module?",
                *(call.name, patience),
            )
        least, most = _UNKNOWN_PAUSES
        pause = min(max((now - since) / 4, least), most, left)
        return Requeue(call.delivery, with_headers(call.delivery, {UNKNOWN_HEADER: since}), now + pause)

    def _now(self) -> float:
        """The time on the broker's clock, which is the one that releases parked messages."""
        clock = self._context.clock
        if clock() - self._clock_read_at > _CLOCK_TRUSTED_FOR:
            # Taken as of before the call, the offset errs on the late side, so nothing is parked twice.
            asked_at = clock()
            self._clock_offset = self._app.broker.now() - asked_at
            self._clock_read_at = asked_at
        return clock() + self._clock_offset


def _text(value: object) -> str:
    return "" if value is None else str(value)
