"""What a send does for a task that has flow rules."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

from msgspec.structs import replace

from potatoq.core.current import current_job, is_following
from potatoq.core.errors import raise_if_soft_limit
from potatoq.core.flow.posting import Ruled, rank_of
from potatoq.core.states import READY_STATES
from potatoq.core.wire.task import from_protocol_1

if TYPE_CHECKING:
    from potatoq.core.flow.policy import Policy
    from potatoq.core.flow.records import Call
    from potatoq.core.send.compose import Composed
    from potatoq.core.send.deliver import Outbox
    from potatoq.core.send.queues import Destination
    from potatoq.core.send.route import Plan
    from potatoq.core.send.settings import Backend
    from potatoq.core.storage.ports import Traits
    from potatoq.core.storage.ports.queues import Outgoing

logger = logging.getLogger("celery.app.trace")

_NEED_THEIR_OWN_MESSAGE = (
    "task_id",
    "link",
    "link_error",
    "chain",
    "chord",
    "group_id",
    "connection",
    "on_commit",
)


def with_terms(
    policy: Policy, to: Destination, traits: Traits, composed: Composed, messages: list[Outgoing]
) -> list[Outgoing]:
    """Only the broker knows where an exchange leads, so such a call is left for a worker to move."""
    headers, properties, body, _ = composed
    if isinstance(body, dict):
        headers, body = from_protocol_1(headers, body)
    args, kwargs, embed = body
    job = current_job.get()
    is_sequel = bool(job and job.is_call(policy.task, str(headers["id"])))
    if to.exchange and traits.has_exchanges and not is_sequel:
        return messages
    rank = rank_of(properties.get("priority"), traits)

    def call_in(queue: str) -> Call:
        try:
            return policy.call(headers, (args, kwargs), embed, queue, rank)
        except Exception as error:
            raise_if_soft_limit(error)
            if not (is_sequel or is_following.get()):
                raise
            # No caller is there to be told, so it keeps to its rules as one that came through its queue does.
            logger.error("Cannot find the flow keys of %r[%r]: %r", policy.task, headers["id"], error)
            return policy.call(headers, None, embed, queue, rank)

    return [
        Ruled(each.queue, each.message, each.due, call=call_in(each.queue.name), is_sequel=is_sequel)
        for each in messages
    ]


def send_unless_taken(outbox: Outbox, plan: Plan, backend: Backend, messages: list[Outgoing]) -> str | None:
    """Send a call and return its id, or send nothing and return an equal call's. None if it cannot be."""
    message = messages[0]
    if not (isinstance(message, Ruled) and _may_claim(plan, message) and len(messages) == 1):
        return None
    message.claims, call = True, message.call
    assert call.merge
    outbox.send(messages, plan.delivery)
    # A result is stored a moment before its key is freed, and whoever has seen it expects a new run.
    while (other := message.claimant) and not call.merge.is_quiet and _has_ended(backend, other, call.id):
        outbox.release(other)
        call.merge, message.is_posted = replace(call.merge, after=other), False
        outbox.send(messages, plan.delivery)
    return message.claimant or call.id


def _may_claim(plan: Plan, message: Ruled) -> bool:
    merge = message.call.merge
    if (
        not merge
        or merge.seconds
        or message.is_sequel
        or message.call.expires < math.inf
        or message.call.stamps
    ):
        return False
    return not any(map(plan.options.get, _NEED_THEIR_OWN_MESSAGE))


def _has_ended(backend: Backend, task_id: str, own_id: str) -> bool:
    return task_id != own_id and backend.get_state(task_id) in READY_STATES
