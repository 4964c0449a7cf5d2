"""Begins a holder's use of flow control once it is needed. Until then that costs a read every 5 seconds."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

from potatoq.core.errors import StorageError
from potatoq.core.flow import backlog
from potatoq.core.flow.consumer import FlowConsumer
from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.policy import ordered_tasks
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.flow_beside import BesideConsumer
from potatoq.core.run.revocations import Revocations
from potatoq.core.storage.ports.queues import Consumer, Holder

_ASK_EVERY = 5.0


class FlowStarter:
    def __init__(self, context: WorkerContext, revocations: Revocations, wake: Callable[[], None]) -> None:
        self._context, self._revocations, self._wake = context, revocations, wake
        self.ask_at = -math.inf

    def start(self, consumer: Consumer, holder: Holder) -> FlowConsumer | None:
        """It is needed if a task has rules, or if calls wait that were sent while their task had some."""
        context, app = self._context, self._context.app
        self.ask_at = context.clock() + _ASK_EVERY
        if not (store := backlog.store_in_use(app.broker, app.tasks)):
            return None
        ledger = Ledger(store, is_revoked=self._is_revoked)
        if not backlog.policies(app.tasks):
            with suppress(StorageError):  # the exchange that follows reports an outage
                ledger.peek()
            if not (ledger.last.has_mail or ledger.last.root.waiting):
                return None
        flow = (FlowConsumer if app.broker.flow else BesideConsumer)(
            consumer, ledger, app.broker, holder, context.lease, context.clock, self._wake, self._is_owner
        )
        self.declare(flow)
        return flow

    def declare(self, flow: FlowConsumer) -> None:
        flow.declare(frozenset(tasks := self._context.app.tasks), backlog.policies(tasks))

    def ordered_tasks(self) -> frozenset[str]:
        return ordered_tasks(backlog.policies(self._context.app.tasks))

    def _is_revoked(self, key: str) -> bool:
        return bool(self._revocations.version) and self._revocations.covers(key)

    def _is_owner(self) -> bool:
        return self._context.clock() < self._context.board.safe_until
