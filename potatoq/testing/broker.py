"""The kit's broker: the memory broker on the kit's clock, which notes each message that it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from potatoq.core.flow.ledger import Ledger
from potatoq.core.flow.records import Submission
from potatoq.core.flow.rows import decoder
from potatoq.core.scheduler.requests import Request
from potatoq.core.send.commits import after_commit
from potatoq.core.storage.brokers import traits_of
from potatoq.core.storage.memory import MemoryBroker, Server
from potatoq.core.storage.memory.fleet import MemoryRevocations
from potatoq.core.storage.memory.flow import MemoryFlowStore
from potatoq.core.storage.memory.queues import MemoryQueues
from potatoq.core.storage.memory.state import MemoryState
from potatoq.core.storage.ports import BrokerConfig, Traits
from potatoq.core.storage.ports.flow import Post
from potatoq.core.storage.ports.queues import Outgoing
from potatoq.core.storage.ports.schedules import ScheduleStore
from potatoq.core.support.imports import is_instance
from potatoq.core.wire.envelope import pack
from potatoq.core.wire.task import SENT_HEADER

URL = "memory://kit"
OnSent = Callable[[str, bytes], None]  # takes a queue's name and a message


class KitBroker(MemoryBroker):
    """It orders priorities, and joins transactions, as a broker with the traits `like` would."""

    def __init__(self, like: Traits, clock: Callable[[], float], on_sent: OnSent) -> None:
        traits = msgspec.structs.replace(
            traits_of(URL),
            can_send_within=like.can_send_within,
            lowest_priority_first=like.lowest_priority_first,
        )
        self._state = _State(clock, on_sent, like.lowest_priority_first)
        super().__init__(BrokerConfig(URL), traits, Server(self._state))
        self.queues = _Queues(self._state)
        self.flow = flow = _FlowStore(clock, on_sent)
        self._ledger = Ledger(flow)
        self.revocations: _Revocations = _Revocations(self._state)

    def schedule_requests(self, namespace: str) -> _Requests | None:
        return _Requests(self.schedules(namespace)) if self.traits.can_send_within else None

    def next_due(self, queues: Sequence[str]) -> list[float]:
        """When each of these queues next has a message fall due, and when a flow rule next lets one go."""
        root = self._ledger.peek().root
        return (
            [root.wakes_at] * any(root.waiting.get(queue) for queue in queues)
            + [
                due
                for queue in queues
                if self.queues.depth(queue).parked  # which also releases those that are due now
                for due, _ in self._state.queues[queue].parked[:1]
            ]
        )


class _State(MemoryState):
    def __init__(self, clock: Callable[[], float], on_sent: OnSent, is_lowest_first: bool) -> None:
        super().__init__(clock)
        self._on_sent, self._sign = on_sent, 1 if is_lowest_first else -1

    def send(self, messages: Sequence[Outgoing]) -> None:
        for each in messages:
            each.message.headers[SENT_HEADER] = self.now()
        super().send(messages)
        for each in messages:
            self._on_sent(each.queue.name, pack(each.message))

    def rank(self, outgoing: Outgoing) -> int:
        return self._sign * super().rank(outgoing)


class _Queues(MemoryQueues):
    def send_within(self, connection: object, messages: Sequence[Outgoing]) -> None:
        _once_committed(connection, partial(self.send, messages))


class _FlowStore(MemoryFlowStore):
    """Calls that have flow rules come here, and not to their queues."""

    def __init__(self, clock: Callable[[], float], on_sent: OnSent) -> None:
        super().__init__(clock)
        self._on_sent = on_sent

    def post(self, post: Post) -> str | None:
        if (claimant := super().post(post)) is None:
            for submission in map(decoder(Submission), post.mail):
                for call in submission.calls:
                    self._on_sent(call.terms.queue, post.rows[call.message])
        return claimant

    def post_within(self, connection: object, post: Post) -> None:
        _once_committed(connection, partial(self.post, post))


class _Revocations(MemoryRevocations):
    on_added: Callable[[], None] | None = None

    def add(self, keys: Sequence[str], keep: float) -> None:
        super().add(keys, keep)
        if self.on_added:
            self.on_added()


class _Requests:
    """Each is carried out as its transaction commits, so none is ever left for a scheduler."""

    def __init__(self, store: ScheduleStore) -> None:
        self._store = store

    def add(self, connection: object, name: str, request: bytes) -> None:
        _once_committed(connection, partial(msgspec.json.decode(request, type=Request).apply, self._store))

    def exist(self) -> bool:
        return False

    def apply(self, revise: object) -> None:
        pass


def _once_committed(connection: Any, work: Callable[[], object]) -> None:
    """At once for a bare connection, which does not tell when it commits."""
    if hasattr(connection, "vendor"):  # Django
        connection.on_commit(work)
    elif is_instance(connection, "sqlalchemy.orm", "Session", "scoped_session") or is_instance(
        connection, "sqlalchemy.ext.asyncio", "AsyncSession", "async_scoped_session"
    ):
        after_commit(connection, work)
    else:
        work()
