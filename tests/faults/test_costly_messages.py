"""Messages within the limits that are slow, large or fatal to decode."""

import resource

import pytest

from tests.faults.probes import dead_letters

TASKS = """
from kombu.serialization import register

def decode(data):
    args, kwargs, embed = json.loads(data)
    if args == ["slow"]:
        time.sleep(2)
    if args == ["fatal"]:  # as the kernel does to a process that takes too much memory
        os.kill(os.getpid(), 9)
    return args, kwargs, embed

register("costly", json.dumps, decode, "application/x-costly")
app.conf.accept_content = ["json", "costly"]

@app.task(name="measure")
def measure(value):
    return len(value)
"""


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_message_that_is_slow_to_read_still_runs(make_project, redis_url, pool):
    project = make_project(redis_url, TASKS, worker_lost_after=4)
    project.worker("-P", pool)
    assert project.module.measure.apply_async(["slow"], serializer="costly").get(45) == 4


def test_a_message_that_kills_whoever_reads_it_is_set_aside(make_project, broker_url):
    project = make_project(broker_url, TASKS, task_max_deliveries=3)
    fatal = project.module.measure.apply_async(["fatal"], serializer="costly")
    other = project.module.measure.delay("other")
    project.worker()
    assert type(fatal.get(60, propagate=False)).__name__ == "WorkerLostError"
    assert other.get(45) == 5
    letters = project.wait_until(lambda: dead_letters(project.app))
    assert letters == {fatal.id: "worker lost 3 times while reading it"}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_batch_of_compressed_messages_is_not_inflated_all_at_once(make_project, sqlite_url):
    project = make_project(sqlite_url, TASKS)
    worker = project.worker("-P", "solo")
    resource.prlimit(worker.pid, resource.RLIMIT_DATA, (600 * 2**20,) * 2)
    with project.app.publisher.collect() as large:
        project.module.measure.apply_async(["x" * 20_000_000], compression="gzip", ignore_result=True)
    with project.app.publisher.collect() as small:
        project.module.measure.apply_async(["x"], ignore_result=True)
    project.app.broker.queues.send(small * 500 + large * 40)
    assert project.module.measure.delay("last").get(90) == 4
    assert dead_letters(project.app) == {}
