"""The way back: leaving a broker so that Celery's workers and beat find everything."""

from __future__ import annotations

import json
import math
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from potatoq.core.control import revoking
from potatoq.core.flow.backlog import Backlog
from potatoq.core.flow.holdings import FlowHoldings
from potatoq.core.recovery.liveness import Verdict
from potatoq.core.recovery.rescuer import Rescuer
from potatoq.core.run.accounts import Accounts
from potatoq.core.run.context import WorkerContext
from potatoq.core.run.request import Context
from potatoq.core.run.revocations import Revocations
from potatoq.core.storage import lines
from potatoq.core.storage.ports.queues import Holder, Requeue, Settlement
from potatoq.core.wire.envelope import unpack
from potatoq.core.wire.serializers import Decoder
from potatoq.exceptions import ImproperlyConfigured
from potatoq.utils import uuid
from potatoq.worker._app import WorkerApp, state_folder
from potatoq.worker._options import Options

if TYPE_CHECKING:
    from potatoq.app.base import Celery

_BATCH = 1000
_LEASE = 60.0


@dataclass(frozen=True)
class Summary:
    unparked: int
    revoked: int  # queued tasks that were dropped
    retired: int  # periodic entries
    dead_letters: int  # which stay where they are


def hand_back(app: Celery) -> Summary:
    """Call it once every potatoq worker has stopped. Calling it again is harmless."""
    app.load()
    broker = app.broker
    if not broker.traits.celery_can_share:
        raise ImproperlyConfigured(
            f"Celery cannot read the queues in {broker.url}. Let them empty, then change broker_url."
        )
    if names := sorted(json.loads(info)["hostname"] for info in broker.registry.workers().values()):
        raise ImproperlyConfigured(
            f"Stop potatoq's workers first, or they would park the messages again: {', '.join(names)}. "
            f"One that was killed counts for {app.conf.worker_lost_after:g} s more."
        )
    retired = app.schedules.retire()
    if held := _recover(app):
        raise ImproperlyConfigured(
            f"Dead workers still hold {held} tasks. Run this again shortly, for each app on the broker."
        )
    if ids := revoking.revoked_ids(broker):  # for Celery workers that are running already
        app.control.broadcast("hello", {"from_node": "potatoq@rollback", "revoked": ids})
    unparked = Backlog(broker, app.tasks, app.publisher.queues.spec).dissolve(
        Decoder(app.conf.accept_content)
    )
    return Summary(unparked, _drop_revoked(app), retired, broker.dead_letters.count())


def _recover(app: Celery) -> int:
    """Settle what dead workers hold, and count the tasks that are left."""
    context = WorkerContext(WorkerApp(app), Options.resolve(app, {}), state_folder(app))
    holdings = FlowHoldings(app.broker, app.tasks)
    accounts = Accounts(context)
    rescuer = Rescuer(context, Revocations(app.broker), accounts)
    leases = rescuer.of_this_app(holdings.expiring(math.inf))
    rescuer.sweep([Verdict(each.holder, each.connection == "closed" and each.left > 0) for each in leases])
    accounts.flush()
    return sum(len(holdings.of(each.holder.id).deliveries) for each in holdings.expiring(math.inf))


def _drop_revoked(app: Celery) -> int:
    """A Celery worker that starts later would know nothing of the revocations, and run these tasks."""
    broker = app.broker
    revoked = Revocations(broker)
    revoked.refresh()
    if not revoked.version:
        return 0
    decoder, known = Decoder(app.conf.accept_content), app.amqp.queues
    queues = [
        known.spec(name)
        for name in lines.queue_names(broker.queues)
        if name in known or app.conf.task_create_missing_queues
    ]
    settlement = Settlement()
    with closing(broker.queues.consumer(Holder(uuid(), uuid()), queues, _LEASE)) as consumer:
        try:
            while batch := consumer.exchange(Settlement(), _BATCH):
                for delivery in batch:
                    settlement.requeued.append(Requeue(delivery))
                    try:
                        request = Context.from_message(unpack(delivery.payload), decoder, None)
                    except Exception:  # not ours to judge
                        continue
                    if revoked.covers(request.id, request.stamps):
                        app.backend.mark_as_revoked(request.id, "revoked", request)
                        settlement.done.append(settlement.requeued.pop().delivery)
        finally:
            consumer.exchange(settlement, 0)
    return len(settlement.done)
