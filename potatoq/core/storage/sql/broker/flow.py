"""Flow control's rows and mail in tables. A session is a transaction."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from potatoq.core.errors import StorageError
from potatoq.core.storage.ports.flow import MAIL_PER_SESSION, Changes, Mail, Post
from potatoq.core.storage.sql.broker.statements import BATCH, SQL
from potatoq.core.storage.sql.connection import Database, Listener, Session
from potatoq.core.storage.watching import watch


class SQLFlowStore(ABC):
    topic = "flow"

    def __init__(self, database: Database) -> None:
        self.database = database

    @abstractmethod
    def post(self, post: Post) -> str | None: ...

    def post_within(self, connection: object, post: Post) -> None:
        raise TypeError(f"This broker cannot enqueue through a {type(connection).__name__}.")

    @abstractmethod
    def lock(self, transaction: Session) -> None: ...

    @abstractmethod
    def read(self, transaction: Session, keys: Sequence[str]) -> dict[str, bytes]: ...

    @abstractmethod
    def write(self, transaction: Session, changes: Changes, mail_ids: list[int]) -> None: ...

    def release(self, task_ids: Sequence[str]) -> None:
        self.database.run(SQL["flow_release"], {"ids": json.dumps(list(task_ids))})

    @contextmanager
    def session(self) -> Iterator[SQLSession]:
        with self.database.transaction() as transaction:
            self.lock(transaction)
            yield (session := SQLSession(self, transaction))
        if session.notifies:
            with suppress(StorageError):  # workers also look each second
                self.database.notify(self.topic)

    def peek(self) -> tuple[float, bytes | None, bool]:
        [(now, root, has_mail)] = self.database.run(SQL["flow_peek"])
        return now, root or None, bool(has_mail)

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        page = {"first": prefix, "before": prefix[:-1] + chr(ord(prefix[-1]) + 1), "limit": BATCH}
        while rows := self.database.run(SQL["flow_scan"], page):
            yield from rows
            page["first"] = rows[-1][0] + "\x01"  # the least that can come after it

    def watch(self, notified: Callable[[], None]) -> Callable[[], None]:
        return watch(lambda: _Notifications(self.database.listen(self.topic)), notified)


class _Notifications:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def wait(self, timeout: float) -> bool:
        self._listener.wait(timeout)
        return True  # a listener that polls cannot tell

    def close(self) -> None:
        self._listener.close()


class SQLSession:
    def __init__(self, store: SQLFlowStore, transaction: Session) -> None:
        self._store, self._transaction = store, transaction
        (_, _, self.now, root), *mail = sorted(
            transaction.run(SQL["flow_begin"], {"limit": MAIL_PER_SESSION})
        )
        self.root: bytes | None = root or None
        self.mail = [Mail(at, content) for _, _, at, content in mail]
        self._mail_ids = [row[1] for row in mail]
        self.notifies = False

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return list(map(self._store.read(self._transaction, keys).get, keys))

    def commit(self, changes: Changes) -> None:
        self._store.write(self._transaction, changes, self._mail_ids)
        self.notifies = changes.notify
