from time import monotonic

import huey as library

from benchmarks.contenders import QUEUE, URL, stamps

if URL.startswith("sqlite"):
    # Its fastest mode, synchronous = OFF, which is less safe than potatoq's NORMAL.
    huey = library.SqliteHuey(
        QUEUE, results=False, filename=URL.removeprefix("sqlite:///"), fsync=False, timeout=60
    )
elif URL.startswith("redis"):
    huey = library.RedisHuey(QUEUE, results=False, url=URL)
else:
    huey = library.PostgresHuey(QUEUE, results=False, dsn=URL)


@huey.task()
def noop(number, other):
    stamps[number] = monotonic()


def send(start, stop):
    for number in range(start, stop):
        noop(number, 1)


send_bulk = send
