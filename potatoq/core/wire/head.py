"""A quick look at a message's headers, which leaves its body and most of its envelope undecoded."""

from __future__ import annotations

from typing import Any

import msgspec

from potatoq.core.errors import MessageError
from potatoq.core.wire import compact
from potatoq.core.wire.envelope import unpack


class Head(msgspec.Struct, gc=False):
    task: str
    id: str
    stamps: dict[str, None] | None = None
    potatoq_sent: Any = None
    # For the history.
    argsrepr: str | None = None
    kwargsrepr: str | None = None
    retries: int = 0
    root_id: str | None = None
    parent_id: str | None = None
    group: str | None = None
    shadow: str | None = None
    # Typed so that a message which has any of these, or a stamp, is not read here.
    eta: None = None
    expires: None = None
    potatoq_deaths: None = None
    periodic: msgspec.UnsetType = msgspec.UNSET
    celery_beat_task: msgspec.UnsetType = msgspec.UNSET


class _Envelope(msgspec.Struct, gc=False):
    headers: Head


_KINDS = Head.__annotations__
_CompactHead = msgspec.defstruct(
    "CompactHead",
    [(name, _KINDS.get(name, msgspec.Raw)) for name in compact.HEADERS],
    array_like=True,
    gc=False,
    module=__name__,
)
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_compact = msgspec.msgpack.Decoder(
    tuple[msgspec.Raw, msgspec.Raw, msgspec.Raw, _CompactHead, msgspec.Raw]  # type: ignore[valid-type]
).decode


def plain_head(payload: bytes) -> Head | None:
    """None unless it is a call that may start at any time: with no ETA, expiry, stamp, schedule or death."""
    try:
        head: Head = (
            _decode_compact(payload)[3] if payload[:1] == compact.MARK else _decode_envelope(payload).headers
        )
    except (ValueError, RecursionError):
        return None
    return None if head.stamps else head


def task_of(payload: bytes) -> str:
    """The task that a message's headers name. Empty if they cannot be read."""
    try:
        return head.task if (head := plain_head(payload)) else str(unpack(payload).headers.get("task", ""))
    except MessageError:
        return ""
