import asyncio
import functools
from time import monotonic

import uvloop

from benchmarks.contenders import QUEUE, SETUP, URL, stamps

AT_ONCE = 50

if URL.startswith("amqp"):
    from taskiq_aio_pika import AioPikaBroker, Exchange, Queue, QueueType

    queue = Queue(name=QUEUE, type=QueueType.CLASSIC)
    broker = AioPikaBroker(URL, qos=256, exchange=Exchange(name=QUEUE), task_queues=[queue])
elif SETUP.get("stream"):
    from taskiq_redis import RedisStreamBroker

    broker = RedisStreamBroker(URL, queue_name=QUEUE, consumer_id="0")
else:
    from taskiq_redis import ListQueueBroker

    broker = ListQueueBroker(URL, queue_name=QUEUE)


@broker.task(task_name="noop")
async def noop(number, other):
    stamps[number] = monotonic()


@functools.cache
def _client_loop():
    loop = uvloop.new_event_loop()
    loop.run_until_complete(broker.startup())
    return loop


async def _send_each(numbers):
    for number in numbers:
        await noop.kiq(number, 1)


async def _send_together(numbers):
    await asyncio.gather(*(_send_each(numbers[lane::AT_ONCE]) for lane in range(AT_ONCE)))


def send(start, stop):
    _client_loop().run_until_complete(_send_each(range(start, stop)))


def send_bulk(start, stop):
    _client_loop().run_until_complete(_send_together(range(start, stop)))
