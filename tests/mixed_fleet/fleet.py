"""A project written for Celery. The tests run this one file under both Celery and potatoq."""

import os
import time

import celery
from celery import Celery

KIND = "potatoq" if celery.__name__ == "potatoq" else "celery"

app = Celery("fleet", broker=os.environ["FLEET_BROKER"], backend=os.environ["FLEET_BACKEND"])
app.conf.update(result_extended=True, worker_pool_restarts=True)
if KIND == "potatoq":
    app.conf.update(worker_state_dir="state", worker_lost_after=3)


def note(*words):
    with open("runs.txt", "a") as file:
        print(KIND, *words, file=file)


class Refused(Exception):
    pass


@app.task(name="echo")
def echo(*args, **kwargs):
    return KIND, args, kwargs


@app.task(name="trail")
def trail(so_far):
    return [*so_far, KIND]


@app.task(name="refuse")
def refuse(*_):
    raise Refused("no", 1)


@app.task(name="noted")
def noted(word, seconds=0):
    note(word)
    time.sleep(seconds)
    return time.time()


@app.task(name="on_error")
def on_error(word):
    note("errback", word)


@app.task(name="hop", bind=True)
def hop(self, queue):
    """Retries on the other kind of worker."""
    if not self.request.retries:
        raise self.retry(countdown=0, queue=queue)
    return KIND, self.request.retries, self.request.get("tenant")


@app.task(name="expand", bind=True)
def expand(self, *queues):
    return self.replace(celery.group(trail.s([]).set(queue=queue) for queue in queues))


@app.task(name="late", acks_late=True)
def late():
    note("late")
    time.sleep(120)
