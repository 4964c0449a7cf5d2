"""`potatoq worker --detach` returns once the worker has been set up, and shows why if it cannot be."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from potatoq import platforms


@contextmanager
def detached_once_set_up(
    logfile: str | None, pidfile: str | None, **identity: Any
) -> Iterator[Callable[[], None]]:
    """The block runs in a daemon. Its errors reach the caller until it calls what it is given."""
    outlet, inlet = os.pipe()
    if pid := os.fork():
        os.close(inlet)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os._exit(status or int(not os.read(outlet, 1)))
    os.close(outlet)
    errors = os.dup(2)

    def let_go() -> None:
        os.dup2(1, 2)
        os.write(inlet, b"!")
        os.close(inlet)

    with platforms.detached(logfile, pidfile, **identity):
        os.dup2(errors, 2)
        os.close(errors)
        yield let_go
