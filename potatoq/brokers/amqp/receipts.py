"""Finding out whether a send arrived when its answer did not.

Each send is a transaction that ends with a numbered receipt, for a queue of the connection's own that keeps
only the last. Receipts are transient, so they cost no write to disk, and a restart makes them say no.
"""

from __future__ import annotations

import time
import uuid

from potatoq.brokers.amqp.browse import browse
from potatoq.brokers.amqp.topology import CLASSIC
from potatoq.drivers.amqp.codec import Publication, only_id
from potatoq.drivers.amqp.errors import Rejection
from potatoq.drivers.amqp.link import Link

KEPT_SECONDS = 600
RENEW_SECONDS = 120  # publishing to a queue does not keep it from expiring
# For the server to commit what it had already read when the rest was shut out.
GRACE_SECONDS = 1.0


class Receipts:
    def __init__(self, link: Link) -> None:
        self.name = f"potatoq.sent.{uuid.uuid4().hex}"  # of the queue, and of the exchange in front of it
        self.channel = link.channel().with_transactions()
        self._last = 0
        self._renew_at = 0.0

    def begin(self) -> None:
        """Before the first task is written, so that a send which breaks off is not taken for the last."""
        self._last += 1
        if time.monotonic() < self._renew_at:
            return
        channel, name = self.channel, self.name
        channel.declare_queue(
            name, CLASSIC | {"x-max-length": 1, "x-expires": (KEPT_SECONDS + RENEW_SECONDS) * 1000}
        )
        channel.declare_exchange(name, "fanout", auto_delete=True)
        channel.bind(name, name)
        channel.sync()
        channel.delete_queue_on_close(name)
        self._renew_at = time.monotonic() + RENEW_SECONDS

    def commit(self) -> None:
        """End the transaction with a receipt, and wait for nothing."""
        self.channel.publish(Publication(self.name, "", only_id(self._last), b""))  # a body is one more frame
        self.channel.start_commit()

    def has_last(self, link: Link) -> bool:
        """Asked through another connection. A transaction that is still on its way can then never commit."""
        link.confirming.delete_exchange(self.name)
        link.confirming.sync()
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            while time.monotonic() < deadline:
                with browse(link, self.name) as (_, arrivals):
                    if any(each.properties == only_id(self._last) for each in arrivals):
                        return True
                time.sleep(0.05)
        except Rejection as error:
            if error.code != 404:  # expired, or on a node that is down
                raise
        return False

    def discard(self, link: Link) -> None:
        """Through any connection, and with no wait."""
        self.channel.link.last_words.clear()
        link.confirming.delete_queue(self.name)
        link.flush()
