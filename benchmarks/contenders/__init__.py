"""One module for each task queue, imported by its workers and its clients.

Each has a task of two small arguments, which notes when it ran, and `send(start, stop)`, which sends
those numbers one call at a time. `send_bulk` is the fastest way that the library offers, and gets
`BULK` numbers a call.
"""

import json
import mmap
import os

SETUP = json.loads(os.environ["BENCH_SETUP"])
URL, QUEUE = SETUP["url"], SETUP["queue"]

with open(SETUP["stamps"], "r+b") as file:
    stamps = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
