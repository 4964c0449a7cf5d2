"""Running `async def` tasks from synchronous code, and blocking calls from coroutines."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from types import CoroutineType
from typing import Any, TypeVar

T = TypeVar("T")


class _ThreadLoop(threading.local):
    """One loop for the life of each thread, so that clients made by one task work in the next."""

    loop: Any = None
    pid = 0


_thread = _ThreadLoop()


def _in_loop() -> bool:
    import asyncio

    return asyncio._get_running_loop() is not None


def finish(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    if _in_loop():  # an eager call from async code: this thread's loop is busy with the caller
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as executor:
            return executor.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
    if _thread.pid != os.getpid() or _thread.loop.is_closed():
        _thread.loop, _thread.pid = asyncio.new_event_loop(), os.getpid()
        asyncio.set_event_loop(_thread.loop)
    loop = _thread.loop
    running = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(running)
    finally:
        # A time limit can interrupt the loop itself. The coroutine must not resume during the next task.
        if running.cancel():
            loop.run_until_complete(asyncio.wait([running]))


def finished(value: Any) -> Any:
    """What a task returned, once it is over."""
    return finish(value) if type(value) is CoroutineType else value


def finish_unless_in_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    return coroutine if _in_loop() else finish(coroutine)


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    import asyncio

    return await asyncio.to_thread(function, *args, **kwargs)
