from time import monotonic

import dramatiq

from benchmarks.contenders import QUEUE, SETUP, URL, stamps

if URL.startswith("redis"):
    from dramatiq.brokers.redis import RedisBroker

    dramatiq.set_broker(RedisBroker(url=URL))
else:
    from dramatiq.brokers.rabbitmq import RabbitmqBroker

    dramatiq.set_broker(RabbitmqBroker(url=URL, confirm_delivery=SETUP.get("confirmed", False)))


@dramatiq.actor(queue_name=QUEUE)
def noop(number, other):
    stamps[number] = monotonic()


def send(start, stop):
    for number in range(start, stop):
        noop.send(number, 1)


send_bulk = send
