"""Works out the terms of calls that came without their task's flow rules, or with other ones."""

from __future__ import annotations

import hashlib
import inspect
import logging

from potatoq.core.flow.deliveries import MoveIn, Refile, calls_in
from potatoq.core.flow.policy import Policy
from potatoq.core.flow.posting import message_key, rank_of
from potatoq.core.flow.records import Call
from potatoq.core.storage import lines
from potatoq.core.storage.ports import Traits
from potatoq.core.storage.ports.queues import Delivery
from potatoq.core.wire.envelope import Message, unpack
from potatoq.core.wire.serializers import Decoder
from potatoq.core.wire.task import SENT_HEADER, TAKEN_HEADER, read_task, time_in

logger = logging.getLogger("celery.worker.consumer")


def no_rules(task: str) -> Policy:
    return Policy(task, (), inspect.Signature())


class Filing:
    """The methods raise whatever a message's decoder does."""

    def __init__(self, decoder: Decoder, traits: Traits) -> None:
        self._decoder, self._traits = decoder, traits

    def move_in(self, delivery: Delivery, message: Message, policy: Policy) -> MoveIn:
        call, headers = self._call(delivery, delivery.payload, message, policy, merges=True), message.headers
        call.at = time_in(headers, SENT_HEADER) or time_in(headers, TAKEN_HEADER)
        tag = None if self._traits.name == "amqp" else message.properties.get("delivery_tag")
        fields = headers.get("retries"), headers.get("eta"), headers.get(SENT_HEADER)
        identity = repr((call.terms.queue, call.id, *fields, tag))
        name = hashlib.blake2b(identity.encode() + message.body, digest_size=16).hexdigest()
        return MoveIn(delivery, call=call, name=name)

    def refile(self, delivery: Delivery, policy: Policy) -> Refile:
        """A batch is taken apart. No call is merged anew, since its caller may have been told of its fate."""
        payloads = calls_in(delivery.payload, self._decoder)
        calls = [(self._call(delivery, each, unpack(each), policy, merges=False), each) for each in payloads]
        return Refile(delivery, calls=calls)

    def _call(
        self, delivery: Delivery, payload: bytes, message: Message, policy: Policy, merges: bool
    ) -> Call:
        """One whose keys cannot be read still keeps to the rules."""
        headers, args, kwargs, embed = read_task(message, self._decoder)
        queue, rank = (
            lines.queue_of(delivery.queue),
            rank_of(message.properties.get("priority"), self._traits),
        )
        try:
            call = policy.call(headers, (args, kwargs), embed if merges else None, queue, rank)
        except Exception as error:
            logger.error("Cannot find the flow keys of %r[%r]: %r", policy.task, headers.get("id"), error)
            call = policy.call(headers, None, None, queue, rank)
        call.message, call.size = message_key(), len(payload)
        return call
