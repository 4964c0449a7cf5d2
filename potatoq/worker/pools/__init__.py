"""The ways to run the jobs that an engine has taken."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from potatoq.worker.engine import Engine, Pool


def open_pool(engine: Engine) -> Pool:
    match engine.site.options.pool:
        case "prefork" | "solo":
            from potatoq.worker.pools.serial import SerialPool

            return SerialPool(engine)
        case "asyncio":
            from potatoq.worker.pools.event_loop import AsyncioPool

            return AsyncioPool(engine)
        case _:
            from potatoq.worker.pools.threads import ThreadPool

            return ThreadPool(engine)
