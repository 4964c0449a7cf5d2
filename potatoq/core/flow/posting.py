"""Sending calls that have rules. They go to the store's mail, and not to their queues."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence

from potatoq.core.errors import StorageError
from potatoq.core.flow.records import Call, Submission
from potatoq.core.flow.rows import encode
from potatoq.core.storage.deduplication import SenderIds
from potatoq.core.storage.ports import Traits
from potatoq.core.storage.ports.flow import FlowStore, Post
from potatoq.core.storage.ports.queues import Outgoing, Queues
from potatoq.core.wire.envelope import pack_compactly

_CALLS_PER_SUBMISSION = 16


class Ruled(Outgoing, kw_only=True, gc=False):
    """It is a whole message too. Where it goes to its queue after all, a worker moves it from there."""

    call: Call
    is_sequel: bool = False
    claims: bool = False  # its `Unique` key, so that it is not sent if another call has that
    claimant: str | None = None  # that other call's id, once this was tried
    is_posted: bool = False


def rank_of(priority: object, traits: Traits) -> int:
    number = min(max(priority, -(2**31)), 2**31) if type(priority) is int else 0
    return number if traits.lowest_priority_first else -number


def message_key() -> str:
    """Unique. It rises with time, which keeps an index's new entries together."""
    return f"m:{time.time_ns() >> 20:x}{os.urandom(8).hex()}"


class Posting:
    """Stands in for a broker's `Queues`, and passes on the messages that have no rules."""

    def __init__(self, queues: Queues, store: FlowStore, clock: Callable[[], float] | None = None) -> None:
        self.queues, self.store, self._clock = queues, store, clock
        self._senders = SenderIds(), SenderIds()  # sequels are read first, so they are numbered apart

    def send(self, messages: Sequence[Outgoing]) -> None:
        if others := self._post(messages):
            self.queues.send(others)

    def send_sequel(self, messages: Sequence[Outgoing]) -> None:
        if others := self._post(messages):
            self.queues.send_sequel(others)

    def send_within(self, connection: object, messages: Sequence[Outgoing]) -> None:
        if ruled := [each for each in messages if isinstance(each, Ruled)]:
            self.store.post_within(connection, self._compose(ruled, "", 0))
        if others := [each for each in messages if not isinstance(each, Ruled)]:
            self.queues.send_within(connection, others)

    def _post(self, messages: Sequence[Outgoing]) -> list[Outgoing]:
        ruled = [each for each in messages if isinstance(each, Ruled) and not each.is_posted]
        for are_sequels, senders in enumerate(self._senders):
            if part := [each for each in ruled if each.is_sequel == are_sequels]:
                sender = senders.take(part)
                post = self._compose(part, sender.id, sender.serial)
                try:
                    part[0].claimant = self.store.post(post)
                except StorageError:
                    senders.failed(sender, part)
                    raise
                senders.succeeded(sender, sender.serial + len(post.mail))
                for each in part:
                    each.is_posted = True
        return [each for each in messages if not isinstance(each, Ruled)]

    def _compose(self, messages: list[Ruled], sender: str, serial: int) -> Post:
        """Each try has rows of its own, so that one which turns out to be a repeat can be deleted."""
        first, prefix = messages[0], message_key()
        post, at = Post([], {}, first.is_sequel), self._clock() if self._clock else 0.0
        for index, each in enumerate(messages):
            each.call.message = key = f"{prefix}{index:x}"
            post.rows[key] = payload = pack_compactly(each.message)
            each.call.size = len(payload)
        for start in range(0, len(messages), _CALLS_PER_SUBMISSION):
            calls = [each.call for each in messages[start : start + _CALLS_PER_SUBMISSION]]
            post.mail.append(
                encode(Submission(calls, sender, serial + len(post.mail) + 1, first.is_sequel, at=at))
            )
        if first.claims and first.call.merge:
            # Apart, since a caller who waits for a result cannot be given a call that stores none.
            post.claim = first.call.merge.key + "|quiet" * first.call.merge.is_quiet, first.call.id
        return post
