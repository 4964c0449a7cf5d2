import pytest

from potatoq.exceptions import WorkerLostError

SOURCE = """
import contextvars, functools

@app.task(name="divide")
async def divide(a, b):
    await asyncio.sleep(0)
    return a / b

@app.task(name="again", bind=True, max_retries=1)
async def again(self):
    await asyncio.sleep(0)
    if not self.request.retries:
        raise self.retry(countdown=0)
    return "second try"

@app.task(name="doze", soft_time_limit=0.3)
async def doze():
    try:
        while True:
            await asyncio.sleep(0.05)
    except SoftTimeLimitExceeded:
        await asyncio.sleep(0)
        return "woken"

@app.task(name="meet")
async def meet(name, other):
    open(name, "w").close()
    while not os.path.exists(other):
        await asyncio.sleep(0.02)
    return name

def run_to_end(function):
    return functools.wraps(function)(lambda *args: asyncio.run(function(*args)))

def pass_through(function):
    return functools.wraps(function)(lambda *args: function(*args))

@app.task(name="wrapped")
@run_to_end
async def wrapped():
    return "wrapped"

@app.task(name="passed")
@pass_through
async def passed():
    return id(asyncio.get_running_loop())

@app.task(name="loop")
async def loop():
    return id(asyncio.get_running_loop())
"""


@pytest.mark.parametrize("pool", ["prefork", "solo", "threads", "asyncio", "gevent", "eventlet"])
def test_async_tasks_fail_retry_and_meet_their_limits_on_every_pool(project_with, pool):
    project = project_with(SOURCE)
    tasks, worker = project.module, project.worker("-P", pool, "-c", "2")

    with pytest.raises(ZeroDivisionError):
        tasks.divide.delay(1, 0).get(30)
    assert tasks.again.delay().get(30) == "second try"
    assert tasks.doze.delay().get(30) == "woken"
    assert tasks.wrapped.delay().get(30) == "wrapped"
    if pool != "solo":
        pair = tasks.meet.delay("a", "b"), tasks.meet.delay("b", "a")
        assert [each.get(30) for each in pair] == ["a", "b"]
    if pool == "asyncio":
        assert tasks.passed.delay().get(30) == tasks.loop.delay().get(30)

    assert worker.stop() == 0
    assert project.app.broker.dead_letters.count() == 0, worker.log()


def test_coroutines_share_a_loop_and_nothing_else(project_with):
    project = project_with(
        """
        import contextvars

        tenant = contextvars.ContextVar("tenant", default=None)

        @app.task(name="serve")
        async def serve(name):
            earlier = tenant.get()
            tenant.set(name)
            return earlier

        @app.task(name="join")
        async def join():
            add.delay(1, 2).get(1)

        @app.task(name="leave")
        async def leave():
            async def inner():
                sys.exit(3)
            await asyncio.gather(inner())

        @app.task(name="crowd")
        async def crowd():
            def block():
                while not os.path.exists("open"):
                    time.sleep(0.02)
            record("crowding")
            await asyncio.gather(*(asyncio.to_thread(block) for _ in range(40)))
        """
    )
    tasks = project.module
    served = tasks.serve.delay_many([number] for number in range(100))
    project.worker("-P", "asyncio", "-c", "2")

    assert [each.get(30) for each in served] == [None] * 100
    with pytest.raises(WorkerLostError):
        tasks.leave.delay().get(30)
    tasks.crowd.delay()
    project.wait_for_records(1)
    with pytest.raises(RuntimeError, match="Never call"):
        tasks.join.delay().get(30)
