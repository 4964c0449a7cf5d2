"""One open connection: frames in and out, heartbeats and timeouts. One thread uses it at a time."""

from __future__ import annotations

import contextlib
import os
import socket
import ssl
import time
import weakref
from collections.abc import Callable
from struct import Struct

from amqp import serialization, spec

from potatoq.core.errors import StorageError
from potatoq.core.storage.amqp.connection.channel import METHOD, Channel, frame, method_frame
from potatoq.core.storage.amqp.connection.errors import Unanswered, rejection
from potatoq.core.storage.waiting import wait_for

_HEARTBEAT = frame(8, 0, b"")
_frame_at = Struct(">BHI").unpack_from
_method_of = Struct(">HH").unpack_from
_open_links: weakref.WeakSet[Link] = weakref.WeakSet()


def _forget_inherited_links() -> None:
    # A copy of the socket in a child would keep the connection, and all it holds, after the parent's death.
    for link in list(_open_links):
        link.drop()


os.register_at_fork(after_in_child=_forget_inherited_links)


class Link:
    def __init__(
        self, sock: socket.socket, url: str, timeout: float, heartbeat: float, frame_max: int
    ) -> None:
        self.url = url
        self.timeout = timeout
        self.heartbeat = heartbeat
        self.frame_max = frame_max
        self.is_open = True
        self.was_dismissed = False  # by an operator, or by a server that is stopping
        self.pid = os.getpid()
        self.outgoing = bytearray()
        self.written_at = self.heard_at = self.used_at = time.monotonic()
        self.channels: dict[int, Channel] = {}
        self.declared: set[object] = set()  # for callers, so that they declare a thing once
        self.caught_up: set[str] = set()  # the queues whose counts it has seen to be up to date
        self._socket = sock
        self._unread = b""
        self.blocked = ""  # why the server has stopped reading
        self._confirming: Channel | None = None
        self._unconfirmed: Channel | None = None
        self._finalizer = weakref.finalize(self, _say_goodbye, sock, self.pid)
        _open_links.add(self)

    def channel(self) -> Channel:
        number = next(number for number in range(1, len(self.channels) + 2) if number not in self.channels)
        self.channels[number] = channel = Channel(self, number)
        return channel

    @property
    def confirming(self) -> Channel:
        """A channel for plain publishing, opened once."""
        if self._confirming is None or self._confirming.error:
            self._confirming = self.channel().with_confirms()
        return self._confirming

    @property
    def unconfirmed(self) -> Channel:
        if self._unconfirmed is None or self._unconfirmed.error:
            self._unconfirmed = self.channel()
        return self._unconfirmed

    def _explain(self, cause: object) -> str:
        if self.blocked:
            cause = f"it blocks publishers because it is {self.blocked}"
        return f"RabbitMQ at {self.url}: {cause}"

    def fail(self, cause: object) -> StorageError:
        self.drop()
        return StorageError(self._explain(cause))

    def _set_timeout(self, seconds: float) -> None:
        if self._socket.gettimeout() != seconds:  # setting it is a system call
            self._socket.settimeout(seconds)

    def flush(self) -> None:
        if not self.is_open:
            raise self.fail("the connection is closed")
        if not self.outgoing:
            return
        unsent, self.outgoing = memoryview(self.outgoing), bytearray()
        try:
            self._set_timeout(self.timeout)
            while unsent:  # not sendall, whose timeout would cover the whole of a large write
                unsent = unsent[self._socket.send(unsent) :]
        except OSError as error:
            while isinstance(error, ConnectionError) and (data := self._read(0)):
                self._dispatch(self._unread + data)  # the server may have said why it hung up
            raise self.fail(error) from error
        self.written_at = time.monotonic()

    def _read(self, timeout: float) -> bytes:
        try:
            self._set_timeout(timeout)
            data = self._socket.recv(131072)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return b""
        except OSError as error:
            raise self.fail(error) from error
        if not data:
            raise self.fail("the server closed the connection")
        return data

    def beat(self) -> None:
        self.outgoing += _HEARTBEAT

    def pump(self, timeout: float) -> bool:
        """Send what is queued and handle one read. False if nothing but heartbeats came in time."""
        if self.heartbeat:
            timeout = min(timeout, self.heartbeat / 2)
            if time.monotonic() - self.written_at >= self.heartbeat / 2:
                self.beat()
        self.flush()
        if data := self._read(max(timeout, 0)):
            self.heard_at = time.monotonic()
            self._dispatch(self._unread + data)
        elif self.heartbeat and time.monotonic() - self.heard_at > max(2 * self.heartbeat, self.timeout):
            raise self.fail("its heartbeats stopped")
        return bool(data) and data != _HEARTBEAT

    def drain(self) -> None:
        """Handle what has come, without waiting, and without being held here by an endless stream."""
        for _ in range(64):
            if not self.pump(0):
                break

    def expect(self, condition: Callable[[], object], stay: bool = False) -> None:
        """Wait for something that the server owes, giving up once it stops making progress."""
        left, since = self.timeout, time.monotonic()
        while not condition():
            if self.pump(left):
                left, since = self.timeout, self.heard_at
            elif (left := since + self.timeout - time.monotonic()) <= 0:
                cause = f"no answer in {self.timeout:g} s"
                raise Unanswered(self._explain(cause)) if stay else self.fail(cause)

    def answers(self) -> bool:
        with contextlib.suppress(StorageError), self.channel() as channel:
            channel.sync()
        return self.is_open

    def wait(self, condition: Callable[[], object], timeout: float, wake_fd: int | None = None) -> bool:
        """Wait for something that may never come. False if the time passed or `wake_fd` is readable."""
        deadline = time.monotonic() + timeout
        self.drain()
        while not condition():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if wake_fd is None:
                self.pump(left)
                continue
            if wake_fd in wait_for([self._socket.fileno(), wake_fd], min(left, self.heartbeat / 2 or left)):
                return False
            self.drain()
        return True

    def _dispatch(self, data: bytes) -> None:
        at, end, channels = 0, len(data), self.channels
        while at + 8 <= end:
            kind, number, size = _frame_at(data, at)
            stop = at + 7 + size
            if stop >= end:
                break
            if channel := channels.get(number):
                channel.on_frame(kind, data[at + 7 : stop])
            elif kind == METHOD and number == 0:
                self._on_method(data[at + 7 : stop])
            at = stop + 1
        self._unread = data[at:]

    def _on_method(self, payload: bytes) -> None:
        method = _method_of(payload)
        if method == spec.Connection.Close:
            self.drop()
            error = rejection(self.url, payload)
            self.was_dismissed = error.code == 320
            raise error
        if method == spec.Connection.Blocked:
            self.blocked = serialization.loads("s", payload, 4)[0][0]
        elif method == spec.Connection.Unblocked:
            self.blocked = ""

    def drop(self) -> None:
        """Close the socket and send nothing."""
        self.is_open = False
        self._finalizer.detach()
        self._socket.close()

    def close(self) -> None:
        self.is_open = False
        self._finalizer()


def _say_goodbye(sock: socket.socket, pid: int) -> None:
    """Close politely, or the server logs a warning. All that matters is confirmed, so the wait is short."""
    with sock, contextlib.suppress(OSError):
        if pid != os.getpid():
            return  # it is the parent's
        sock.settimeout(0.1)
        sock.sendall(method_frame(0, spec.Connection.Close, "BsBB", 200, "", 0, 0))
        sock.recv(4096)
