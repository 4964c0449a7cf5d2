"""Grants as deliveries, and what their settlement does to them."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec

from potatoq.core.errors import MessageError
from potatoq.core.flow.lines import FOLLOWERS
from potatoq.core.flow.policy import batch_header
from potatoq.core.flow.records import OUTDATED, Call, Grant, Line
from potatoq.core.flow.step import Step
from potatoq.core.storage.ports.queues import DeadLetters, Delivery, Requeue, Settlement
from potatoq.core.wire import serializers
from potatoq.core.wire.envelope import Message, as_envelope, pack, unpack
from potatoq.core.wire.task import BATCH_HEADER, FOLLOWED_HEADER, FOLLOWS_HEADER, SENT_HEADER, read_task

FIRST_SEQ = 2**48  # far above any that a broker gives
_UNKNOWN_PAUSE = 0.5


class Receipt(msgspec.Struct, gc=False):
    discard: str  # why it is to be recorded as revoked, and not run
    period: float  # of its shortest rate, if it has one
    members: Sequence[str]  # the ids of a batch's calls
    digest: str  # of the rules under which it has waited. Empty if they do not matter.
    is_unique: bool


class MoveIn(Requeue, kw_only=True, gc=False):
    """A message from the broker is to wait under its task's rules. Or failing that, it goes back."""

    call: Call
    name: str  # the same each time that it is delivered


class Refile(Requeue, kw_only=True, gc=False):
    """A grant has waited under other rules than its task has here. It is to wait again, as these calls."""

    calls: list[tuple[Call, bytes]]


def is_granted(delivery: Delivery) -> bool:
    return delivery.seq >= FIRST_SEQ


def divide(settlement: Settlement) -> tuple[Settlement, Settlement]:
    """The part about grants, and the part about the broker's messages."""
    ours, theirs = Settlement(), Settlement()
    for delivery in settlement.done:
        (ours if delivery.seq >= FIRST_SEQ else theirs).done.append(delivery)
    for requeue in settlement.requeued:
        (ours if is_granted(requeue.delivery) else theirs).requeued.append(requeue)
    for dead in settlement.dead:
        (ours if is_granted(dead[0]) else theirs).dead.append(dead)
    return ours, theirs


def divide_for_holder(settlement: Settlement) -> tuple[Settlement, list[MoveIn], Settlement]:
    """Likewise, with the messages that are to move in set apart."""
    ours, theirs = divide(settlement)
    moves = [each for each in theirs.requeued if isinstance(each, MoveIn)]
    theirs.requeued = [each for each in theirs.requeued if not isinstance(each, MoveIn)]
    return ours, moves, theirs


def deliver(step: Step, grants: Mapping[int, Grant]) -> list[Delivery]:
    payloads = step.rows.messages([call.message for grant in grants.values() for call in grant.calls])
    deliveries = []
    for seq, grant in grants.items():
        terms, payload = (call := grant.calls[0]).terms, payloads[call.message]
        if not grant.discard and (terms.batch_size or call.leader or call.merge):
            with suppress(ValueError, TypeError):  # then it cannot be read, and becomes a dead letter
                payload = _batch(payloads, grant.calls) if terms.batch_size else _merged(step, payload, call)
        members = [each.id for each in grant.calls] if terms.batch_size else call.members
        periods = [size.period for group in terms.groups for size in group.sizes if size.period]
        is_unique = bool(call.merge and not call.merge.seconds)
        receipt = Receipt(grant.discard, min(periods, default=0.0), members, terms.digest, is_unique)
        if grant.discard == OUTDATED:  # which is no worker's digest
            receipt.discard, receipt.digest = "", OUTDATED
        deliveries.append(Delivery(seq, terms.queue, payload, receipt))
    return deliveries


def _merged(step: Step, payload: bytes, call: Call) -> bytes:
    if not (call.leader or step.rows.get(FOLLOWERS + call.id, Line).count):
        return payload
    message, following = unpack(payload), {FOLLOWS_HEADER: call.leader, "eta": None, "expires": None}
    message.headers.update(following if call.leader else {FOLLOWED_HEADER: True})
    return pack(message)


def _batch(payloads: Mapping[str, bytes], calls: list[Call]) -> bytes:
    """A message whose arguments are the calls' messages. It has their serializer, which is accepted."""
    call = calls[0]
    first, serializer = next(_readable(payloads, calls), None) or unpack(payloads[call.message]), "json"
    if first.content_type != serializers.JSON:
        from kombu.serialization import registry

        serializer = registry.type_to_name.get(first.content_type, serializer)
    args = [base64.b64encode(payloads[each.message]).decode() for each in calls]
    content_type, encoding, body = serializers.encoder(serializer)((args, {}, {}))
    batch_id = f"batch-{hashlib.blake2b(call.message.encode(), digest_size=16).hexdigest()}"
    headers = {"lang": "py", "task": call.terms.task, "id": batch_id, "retries": 0, "ignore_result": True}
    headers |= {"argsrepr": f"[{len(args)} calls]", "kwargsrepr": "{}", BATCH_HEADER: batch_header(calls)}
    headers |= {"timelimit": _longest_limits(payloads, calls), SENT_HEADER: first.headers.get(SENT_HEADER)}
    properties = {name: first.properties.get(name) for name in ("priority", "delivery_mode", "delivery_tag")}
    properties["delivery_info"] = {"exchange": "", "routing_key": call.terms.queue}
    return pack(Message(body, content_type, encoding, headers, properties))


def calls_in(payload: bytes, decoder: serializers.Decoder) -> list[bytes]:
    """The messages of a batch's calls, or any other message by itself. Raises whatever the decoder does."""
    if BATCH_HEADER not in (message := unpack(payload)).headers:
        return [payload]
    return list(map(base64.b64decode, read_task(message, decoder)[1]))


def _readable(payloads: Mapping[str, bytes], calls: list[Call]) -> Iterator[Message]:
    """The others fail by themselves, once their batch runs."""
    for call in calls:
        with suppress(MessageError):
            yield unpack(payloads[call.message])


def _longest_limits(payloads: Mapping[str, bytes], calls: list[Call]) -> list[float | None] | None:
    """So that no call is cut short by another's limit. None stands for the task's own."""
    found: list[tuple[float, float]] = []
    for message in _readable(payloads, calls):
        try:
            hard, soft = message.headers.get("timelimit") or (None, None)
            found.append((float(hard or math.inf), float(soft or math.inf)))
        except (TypeError, ValueError, OverflowError):
            return None
        if not (hard or soft):
            return None
    return [None if (longest := max(each)) == math.inf else longest for each in zip(*found, strict=True)]


def keep_letters(letters: DeadLetters, holder_id: str, settlement: Settlement) -> None:
    """Before their calls end. A letter's id comes from its delivery, so keeping it twice leaves one."""
    for delivery, letter in settlement.dead:
        digest = hashlib.blake2b(f"{holder_id}:{delivery.seq}".encode(), digest_size=16).hexdigest()
        letters.keep(msgspec.structs.replace(letter, id=digest, payload=as_envelope(letter.payload)))


def settle(
    step: Step,
    holder_id: str,
    settlement: Settlement,
    unstarted: Container[int] = (),
    returned_at: Mapping[int, float] = {},
) -> None:
    """One that is done has started, unless it is among `unstarted`. So has one that comes back changed."""
    ended = [each.seq for each in settlement.done] + [each.seq for each, _ in settlement.dead]
    held = step.held(holder_id, ended + [each.delivery.seq for each in settlement.requeued])
    for seq in ended:
        if held.pop(seq, None):
            step.end(holder_id, seq, seq not in unstarted, returned_at.get(seq, math.inf))
    for each in settlement.requeued:
        if not (grant := held.pop(each.delivery.seq, None)):
            continue
        # Only a worker that does not know the task sends one to a line in the broker.
        due = each.due or (step.now + _UNKNOWN_PAUSE if each.to else 0.0)
        if isinstance(each, Refile):
            step.refile(holder_id, each.delivery.seq, each.calls)
        elif each.payload and not due and (original := grant.calls[0].original):
            step.run_follower(holder_id, each.delivery.seq, original)
        else:
            if each.payload:
                _rewrite(step, grant, each.payload)
            step.put_back(holder_id, each.delivery.seq, bool(each.payload) and not due, due)
    step.renew(holder_id, None)


def _rewrite(step: Step, grant: Grant, payload: bytes) -> None:
    """A batch stays together from here on, since its message now counts its deaths."""
    call, *others = grant.calls
    step.rows.changes.rows[call.message], call.size = payload, len(payload)
    step.drop(others)
    if call.terms.batch_size and not grant.discard:
        call.members = tuple(each.id for each in grant.calls)
        call.terms, grant.calls = msgspec.structs.replace(call.terms, batch_size=0), [call]
