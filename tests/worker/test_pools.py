import time

import pytest

from potatoq.exceptions import SoftTimeLimitExceeded, TaskRevokedError, TimeLimitExceeded, WorkerLostError

POOLS = ["prefork", "solo", "threads", "asyncio", "gevent", "eventlet"]

SOURCE = """
@app.task(name="tidy", soft_time_limit=0.2)
def tidy():
    try:
        nap.run(60)
    except SoftTimeLimitExceeded:
        return "tidied"

@app.task(name="leave")
def leave():
    sys.exit(3)

@app.task(name="divide")
def divide(a, b):
    return a / b
"""


@pytest.mark.parametrize("pool", POOLS)
def test_every_pool_runs_limits_and_terminates_tasks(project_with, pool):
    project = project_with(SOURCE)
    tasks, worker = project.module, project.worker("-P", pool, "-c", "2")

    with project.app.bulk():
        sums = [tasks.add.delay(n, n) for n in range(300)]
    assert [each.get(30) for each in sums] == list(range(0, 600, 2))
    with pytest.raises(ZeroDivisionError):
        tasks.divide.delay(1, 0).get(30)
    assert tasks.tidy.delay().get(30) == "tidied"
    with pytest.raises(SoftTimeLimitExceeded):
        tasks.nap.apply_async([60], soft_time_limit=0.2).get(30)
    with pytest.raises(TimeLimitExceeded):
        tasks.nap.apply_async([60], time_limit=0.3).get(30)
    with pytest.raises(WorkerLostError, match="exitcode 3"):
        tasks.leave.delay().get(30)

    victim = tasks.nap.delay(600)
    project.wait_until(lambda: ["started", victim.id] in project.records())
    victim.revoke(terminate=True)
    with pytest.raises(TaskRevokedError):
        victim.get(30)

    assert tasks.add.delay(1, 2).get(30) == 3
    assert worker.stop() == 0, worker.log()


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio", "gevent", "eventlet"])
def test_a_pool_runs_as_many_tasks_at_once_as_it_has_slots(project_with, pool):
    project = project_with()
    project.worker("-P", pool, "-c", "3")
    results = [project.module.gated.delay() for _ in range(5)]

    project.wait_for_records(3)
    time.sleep(0.3)
    assert len(project.records()) == 3

    (project.folder / "open").touch()
    assert [each.get(30) for each in results] == ["through"] * 5


def test_the_asyncio_pool_runs_thousands_of_coroutines_at_once(project_with):
    project = project_with(
        """
        arrived, everyone = [], asyncio.Event()

        @app.task(name="meet", bind=True)
        async def meet(self, number):
            arrived.append(number)
            if len(arrived) == 2000:
                everyone.set()
            await everyone.wait()
            return self.request.args[0]

        @app.task(name="doze", soft_time_limit=0.1)
        async def doze():
            try:
                await asyncio.sleep(60)
            except SoftTimeLimitExceeded:
                await asyncio.sleep(0)
                return "woken"

        @app.task(name="hang", time_limit=0.1)
        async def hang():
            await asyncio.sleep(60)
        """
    )
    project.worker("-P", "asyncio", "-c", "2000")
    results = project.module.meet.delay_many([number] for number in range(2000))

    assert [each.get(60) for each in results] == list(range(2000))
    assert project.module.doze.delay().get(30) == "woken"
    with pytest.raises(TimeLimitExceeded):
        project.module.hang.delay().get(30)


@pytest.mark.parametrize("pool", ["prefork", "asyncio"])
def test_async_tasks_can_share_a_client_that_is_tied_to_its_loop(project_with, pool):
    project = project_with(
        """
        loops = []

        @app.task(name="ask")
        async def ask():
            loops.append(asyncio.get_running_loop())
            await loops[0].run_in_executor(None, int)
            return 3
        """
    )
    project.worker("-P", pool)

    assert [project.module.ask.delay().get(30) for _ in range(2)] == [3, 3]


def test_a_task_may_start_processes_of_its_own(project_with):
    project = project_with(
        """
        @app.task(name="fan_out")
        def fan_out():
            import multiprocessing
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(abs, [-1, -2])
        """
    )
    project.worker()

    assert project.module.fan_out.delay().get(30) == [1, 2]
    assert project.module.add.delay(1, 2).get(30) == 3


def test_a_task_that_holds_the_interpreter_can_be_found_limited_and_terminated(project_with):
    project = project_with(
        """
        @app.task(name="crunch")
        def crunch():
            record("crunching")
            return sum(range(10**13))
        """
    )
    project.worker()
    with pytest.raises(TimeLimitExceeded):
        project.module.crunch.apply_async(time_limit=0.5).get(30)

    stuck = project.module.crunch.delay()
    project.wait_for_records(2)
    (active,) = project.app.control.inspect(timeout=10, limit=1).active().values()
    assert [each["id"] for each in active] == [stuck.id]

    stuck.revoke(terminate=True, signal="SIGKILL")
    assert project.module.add.delay(1, 2).get(30) == 3
    project.wait_until(lambda: stuck.state == "REVOKED")


def test_a_child_is_replaced_after_its_share_of_tasks(project_with):
    project = project_with()
    results = [project.module.pid.delay() for _ in range(9)]
    project.worker("--max-tasks-per-child", "3")

    pids = [each.get(30) for each in results]
    assert [pids.count(pid) for pid in set(pids)] == [3, 3, 3]


def test_a_child_is_replaced_once_it_uses_too_much_memory(project_with):
    project = project_with(
        """
        @app.task(name="hoard")
        def hoard():
            app.hoard = b"x" * 300_000_000
            return os.getpid()
        """
    )
    project.worker("--max-memory-per-child", "200000")
    tasks = project.module

    assert tasks.pid.delay().get(30) == tasks.hoard.delay().get(30) != tasks.pid.delay().get(30)


def test_autoscaling_follows_the_load(project_with):
    project = project_with()
    project.worker("--autoscale", "1,3", env={"AUTOSCALE_KEEPALIVE": "0.5"})
    inspect = project.app.control.inspect(timeout=10, limit=1)

    def size():
        return len(next(iter(inspect.stats().values()))["pool"]["processes"])

    assert size() == 1
    results = [project.module.gated.delay() for _ in range(5)]
    project.wait_for_records(3)
    assert size() == 3

    (project.folder / "open").touch()
    assert [each.get(30) for each in results] == ["through"] * 5
    project.wait_until(lambda: size() == 1)
