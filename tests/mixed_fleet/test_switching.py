"""Moving a whole fleet to potatoq, and back."""

import signal

import pytest


def test_what_a_killed_celery_fleet_left_is_run(fleet):
    (old,) = fleet.ready(fleet.worker("celery"))
    fleet.client(
        "celery",
        """
        noted.apply_async(["delayed"], countdown=5)
        noted.delay("running", 120)
        for priority in (0, 3, 6, 9):
            noted.apply_async([f"priority-{priority}"], priority=priority)
        celery.chord([trail.s([]), trail.s([])], noted.si("body"))()
        """,
    )
    fleet.wait_until(lambda: "celery running" in fleet.runs())
    fleet.client(
        "celery", "assert app.control.inspect(timeout=30, limit=1).active()"
    )  # so it is acknowledged
    old.kill()

    fleet.worker("potatoq", queues="celery")

    left = ["body", "delayed", *(f"priority-{priority}" for priority in (0, 3, 6, 9))]
    fleet.wait_until(lambda: len(fleet.runs()) > len(left))
    assert fleet.runs() == ["celery running", *(f"potatoq {word}" for word in left)]


def test_a_new_worker_learns_what_celery_workers_hold_as_revoked(fleet):
    fleet.ready(fleet.worker("celery", "-P", "solo"))
    fleet.client("celery", "app.control.revoke('old-id', reply=True, limit=1, timeout=30)")
    fleet.ready(fleet.worker("potatoq", "-P", "solo"))
    asking = ("inspect", "revoked", "-d", "potatoq@h", "-t", "30")
    fleet.wait_until(lambda: "* old-id" in fleet.command("celery", *asking).stdout)


def test_rollback_leaves_everything_where_celery_finds_it(fleet):
    (worker,) = fleet.ready(fleet.worker("potatoq", "-P", "solo", queues="celery"))
    parked, revoked = fleet.client(
        "potatoq",
        """
        print(noted.apply_async(["parked"], countdown=3600).id)
        print((revoked := noted.apply_async(["revoked"], countdown=3600)).id)
        noted.delay("first").get(timeout=60)
        revoked.revoke()
        app.schedules.add("often", "noted", every=1, args=["periodic"])
        """,
    ).split()
    fleet.wait_until(lambda: "potatoq periodic" in fleet.runs())
    refused = fleet.command("potatoq", "rollback")
    assert (refused.returncode, "potatoq@h" in refused.stderr) == (1, True)
    assert worker.stop(signal.SIGTERM) == 0
    fleet.client("potatoq", "for word in 'abc': noted.delay(word)")

    done = fleet.command("potatoq", "rollback")

    assert done.stdout.splitlines() == [
        "Put back 2 parked messages.",
        "Dropped 1 revoked task.",
        "Retired 1 schedule cursor.",
    ], done.stderr
    fleet.ready(fleet.worker("celery", "-P", "solo"))
    fleet.wait_until(lambda: {"celery a", "celery b", "celery c"} <= set(fleet.runs()))
    scheduled = fleet.command("celery", "inspect", "scheduled", "-d", "celery@h", "-t", "30").stdout
    assert (parked in scheduled, revoked in scheduled) == (True, False)


def test_rollback_recovers_what_a_killed_worker_held(fleet):
    (worker,) = fleet.ready(fleet.worker("potatoq", "-P", "solo", queues="celery"))
    fleet.client("potatoq", "late.delay()")
    fleet.wait_until(fleet.runs)
    worker.kill()
    fleet.wait_until(lambda: fleet.command("potatoq", "rollback").returncode == 0)
    fleet.worker("celery", "-P", "solo")
    fleet.wait_until(lambda: fleet.runs() == ["celery late", "potatoq late"])


@pytest.mark.parametrize("fleet", ["sqlite"], indirect=True)
def test_there_is_no_rollback_on_a_broker_that_celery_cannot_read(fleet):
    done = fleet.command("potatoq", "rollback")
    assert (done.returncode, "Celery cannot read" in done.stderr) == (1, True)
