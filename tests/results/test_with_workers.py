"""Results that a real worker stores."""

import asyncio
import os

import pytest
from kombu.exceptions import EncodeError

from potatoq import chord
from potatoq.exceptions import ChordError

SOURCE = """
@app.task
def add(x, y):
    return x + y

@app.task(ignore_result=True)
def quiet(x):
    return x

@app.task
def gather(values):
    return values

@app.task
def unencodable():
    return object()

@app.task
def raise_unencodable():
    raise ValueError(object(), 2)

@app.task
def die():
    os._exit(1)

@app.task(bind=True)
def report(self, flag):
    self.update_state(state="PROGRESS", meta={"done": 1})
    while not os.path.exists(flag):
        time.sleep(0.01)
    return "over"
"""


@pytest.mark.parametrize("kind", ["sqlite", "redis", "postgres", "db+sqlite", "file"])
def test_every_outcome_reaches_the_caller(make_project, sqlite_url, store_url, tmp_path, kind):
    project = make_project(sqlite_url, SOURCE, backend=store_url(kind), result_chord_retry_interval=0.1)
    project.worker("-c", "2")
    tasks, flag = project.module, str(tmp_path / "flag")

    async def added():
        return await asyncio.gather(*(tasks.add.delay(n, n).aget(timeout=60) for n in range(20)))

    assert asyncio.run(added()) == list(range(0, 40, 2))
    finish = lambda meta: meta["result"] == {"done": 1} and os.mkdir(flag)  # noqa: E731
    assert tasks.report.delay(flag).get(timeout=60, on_message=finish) == "over"
    with pytest.raises(EncodeError, match="not JSON serializable"):
        tasks.unencodable.delay().get(timeout=60)
    with pytest.raises(ValueError, match=r"<object object at .*, 2"):
        tasks.raise_unencodable.delay().get(timeout=60)

    assert chord([tasks.quiet.s(n) for n in range(50)], tasks.gather.s()).delay().get(timeout=60) == [
        *range(50)
    ]
    for bad in (tasks.unencodable, tasks.die):
        result = chord([tasks.add.s(1, 1), bad.s()], tasks.gather.s()).delay()
        assert isinstance(result.get(timeout=60, propagate=False), ChordError)
