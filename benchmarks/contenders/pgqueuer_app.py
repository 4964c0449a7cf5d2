import functools
import json
from time import monotonic

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.contenders import URL, stamps

BATCH = 1000
BULK = 10_000


async def _queries():
    return Queries(AsyncpgDriver(await asyncpg.connect(URL)))


@functools.cache
def _client():
    loop = uvloop.new_event_loop()
    queries = loop.run_until_complete(_queries())
    loop.run_until_complete(queries.install())
    return loop, queries


def _payload(number):
    return json.dumps([number, 1]).encode()


def send(start, stop):
    loop, queries = _client()

    async def send_each():
        for number in range(start, stop):
            await queries.enqueue("noop", _payload(number))

    loop.run_until_complete(send_each())


def send_bulk(start, stop):
    loop, queries = _client()
    payloads = [_payload(number) for number in range(start, stop)]
    loop.run_until_complete(queries.enqueue(["noop"] * len(payloads), payloads, [0] * len(payloads)))


async def work():
    manager = QueueManager(await _queries())

    @manager.entrypoint("noop")
    async def noop(job):
        number, _ = json.loads(job.payload)
        stamps[number] = monotonic()

    await manager.run(batch_size=BATCH)


if __name__ == "__main__":
    uvloop.run(work())
