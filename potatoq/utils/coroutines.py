"""Running `async def` tasks from synchronous code, and blocking calls from coroutines."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable, Coroutine, Generator
from types import CoroutineType
from typing import Any, TypeVar

from potatoq import exceptions

T = TypeVar("T")


class _ThreadLoop(threading.local):
    """One loop for the life of each thread, so that clients made by one task work in the next."""

    loop: Any = None
    pid = 0


_thread = _ThreadLoop()


def _in_loop() -> bool:
    import asyncio

    return asyncio._get_running_loop() is not None


class Interruptible:
    """Awaits a coroutine, in which an exception can then be raised at the point where it waits."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._coroutine = coroutine
        self._task: Any = None
        self._error: BaseException | None = None

    @property
    def is_running(self) -> bool:
        return self._task is not None

    def throw(self, error: BaseException) -> bool:
        """On the loop's thread. False if the coroutine is not under way."""
        if self._task:
            self._error = error
            self._task.cancel()
        return self.is_running

    def __await__(self) -> Generator[Any, Any, Any]:
        import asyncio

        self._task = asyncio.current_task()
        step: Callable[[Any], Any] = self._coroutine.send
        given: Any = None
        try:
            while True:
                awaited = step(given)
                try:
                    step, given = self._coroutine.send, (yield awaited)
                except BaseException as thrown:
                    step, given = self._coroutine.throw, thrown
                    if self._error and isinstance(thrown, asyncio.CancelledError):
                        self._task.uncancel()
                        given, self._error = self._error, None
        except StopIteration as end:
            return end.value
        finally:
            self._task = None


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
    interruptible = Interruptible(coroutine)
    running = asyncio.ensure_future(interruptible, loop=loop)
    try:
        while True:
            try:
                return loop.run_until_complete(running)
            except exceptions.SoftTimeLimitExceeded as error:
                if not interruptible.throw(error):
                    raise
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
