"""Task messages: protocol 2, and protocol 1 in terms of it."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any

from potatoq.core.errors import MessageError
from potatoq.core.support.instants import aware
from potatoq.core.wire.envelope import Message
from potatoq.core.wire.serializers import MAX_BODY_BYTES, Decoder, decompress

Headers = dict[str, Any]
Embed = dict[str, Any]  # callbacks, errbacks, chain, chord

MAX_ID_LENGTH = 500
_UNSTORABLE = r"[\x00\ud800-\udfff]"  # slow to compile, and seldom needed

# How many times a worker has died with this message started.
DEATHS_HEADER = "potatoq_deaths"
# When a worker first found that it did not know the task, in epoch seconds.
UNKNOWN_HEADER = "potatoq_unknown"
# Release 0.1.0 set this on a message that waited under a rate limit, and such messages may still be queued.
TURN_HEADER = "potatoq_turn"
# On a chord's body: the chord's id, and a token that tells this copy from any other.
COPY_HEADER = "potatoq_copy"
# On a call that was merged with another by a flow rule: the id of that one, whose outcome it gets.
FOLLOWS_HEADER = "potatoq_follows"
# On a call that others were merged with.
FOLLOWED_HEADER = "potatoq_followed"
# On a call that was merged with another: how often it has found that one's outcome missing.
WAITS_HEADER = "potatoq_waits"
# On a batch, and passed on to its retries: the terms under which it waits.
BATCH_HEADER = "potatoq_batch"
# On a batch: the ids of its calls that were revoked after it was made up.
REVOKED_HEADER = "potatoq_revoked"
# When it was sent, in epoch seconds.
SENT_HEADER = "potatoq_sent"
# On an ordered call that has no send time: when it first left its queue on Redis, in epoch seconds.
TAKEN_HEADER = "potatoq_taken"

# How often it has snoozed. It is not a standard header, so that retries keep it.
SNOOZES_HEADER = "potatoq_snoozes"
# Left on a message that is sent again, these would have SQS delay it once more, or drop it as a duplicate.
PROPERTIES_OF_ONE_SEND = ("DelaySeconds", "MessageDeduplicationId")

# Every other header is the sender's own, and is passed on to retries.
STANDARD_HEADERS = frozenset(
    {
        *("lang", "task", "id", "shadow", "eta", "expires", "group", "group_index", "retries", "timelimit"),
        *("root_id", "parent_id", "argsrepr", "kwargsrepr", "origin", "ignore_result", "stamped_headers"),
        *("stamps", "replaced_task_nesting", "compression", "redelivered", DEATHS_HEADER, TURN_HEADER),
        *(SENT_HEADER, TAKEN_HEADER, COPY_HEADER, UNKNOWN_HEADER),
        *(FOLLOWS_HEADER, FOLLOWED_HEADER, WAITS_HEADER),
    }
)
_PROTOCOL_1_FIELDS = ("task", "id", "group", "group_index", "retries", "eta", "expires", "timelimit")


def read_task(message: Message, decoder: Decoder) -> tuple[Headers, Any, dict[str, Any], Embed]:
    """Headers, args, kwargs and embedded canvas. Raises MessageError, or the decoder's errors."""
    headers, data = message.headers, message.body
    if headers.get("compression"):
        data = decompress(data, headers["compression"])
    elif len(data) > MAX_BODY_BYTES:
        raise MessageError(f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes")
    body = decoder.decode(data, message.content_type, message.content_encoding)
    if "task" not in headers or type(body) is dict:
        headers, body = from_protocol_1(headers, body)
    try:
        args, kwargs, embed = body
    except (TypeError, ValueError):
        raise MessageError("the body is not [args, kwargs, embed]") from None
    if type(headers.get("id")) is not str or type(headers["task"]) is not str:
        if headers.get("id") is None or not isinstance(headers["task"], str):
            raise MessageError("the task's name or id is missing")
        headers["id"] = str(headers["id"])
    if not (0 < len(task_id := headers["id"]) <= MAX_ID_LENGTH and task_id.isprintable()):
        check_id(task_id)
    if not isinstance(args, (list, tuple)) or not isinstance(kwargs, dict):
        raise MessageError("args must be a list, and kwargs a mapping")
    return headers, args, kwargs, embed or {}


def is_usable_id(task_id: object) -> bool:
    """Whether every store takes this id. Results are stored in batches, which one bad id would hold up."""
    if not isinstance(task_id, str) or not 0 < len(task_id) <= MAX_ID_LENGTH:
        return False
    return task_id.isprintable() or not re.search(_UNSTORABLE, task_id)


def check_id(task_id: str) -> None:
    if not is_usable_id(task_id):
        raise MessageError(
            f"A task id must be text of 1 to {MAX_ID_LENGTH} characters with no NUL: {task_id!r:.80}"
        )


def from_protocol_1(headers: Headers, body: object) -> tuple[Headers, Any]:
    if not isinstance(body, dict) or "task" not in body | headers:
        raise MessageError("not a task message: it names no task")
    fields = {name: body[name] for name in _PROTOCOL_1_FIELDS if body.get(name) is not None}
    embed = {name: body.get(name) for name in ("callbacks", "errbacks", "chord")}
    headers = {"group": body.get("taskset")} | headers | fields
    return headers, (body.get("args") or (), body.get("kwargs") or {}, embed)


def to_protocol_1(headers: Headers, args: object, kwargs: object, embed: Embed) -> tuple[Headers, Any]:
    body = {name: headers[name] for name in _PROTOCOL_1_FIELDS}
    body |= {
        "args": args,
        "kwargs": kwargs,
        "utc": True,
        "timelimit": tuple(headers["timelimit"]),
        "taskset": headers["group"],
    }
    body |= {name: embed[name] for name in ("callbacks", "errbacks", "chord")}
    return custom_headers(headers), body


def task_fields(headers: Headers, body: object) -> Headers:
    """Where a message keeps its id, ETA and so on: in its headers, or under protocol 1 its body."""
    return body if isinstance(body, dict) else headers


def due_time(fields: Headers) -> float | None:
    return aware(datetime.fromisoformat(eta)).timestamp() if (eta := fields.get("eta")) else None


def instant(text: str) -> float:
    """An ETA or an expiry in epoch seconds."""
    try:
        return aware(datetime.fromisoformat(text)).timestamp()
    except (TypeError, ValueError):
        raise MessageError(f"{text!r:.80} is not an ISO 8601 time") from None


def time_in(headers: Headers, name: str) -> float:
    """A header's epoch seconds, or 0 if it has none."""
    value = headers.get(name)
    return float(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0.0


def custom_headers(headers: Headers) -> Headers:
    return {name: value for name, value in headers.items() if name not in STANDARD_HEADERS}
