"""Real Flower, watching and steering a potatoq worker through the calls that its buttons make."""

import json
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests.support.servers import free_port, is_listening

WORKER = "potatoq@h"


class Flower:
    def __init__(self, fleet, kind):
        self._port = free_port()
        fleet.env["FLOWER_UNAUTHENTICATED_API"] = "true"
        self.process = fleet.start(kind, "flower", "--address=127.0.0.1", f"--port={self._port}")
        fleet.wait_until(lambda: is_listening(self._port))

    def page(self, path, data=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self._port}/{path}", data, timeout=60) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            raise AssertionError(
                f"{path}: {error.code} {error.read()[:300]}\n{self.process.log()[-3000:]}"
            ) from None

    def get(self, path):
        return json.loads(self.page(f"api/{path}"))

    def press(self, path, **fields):
        return json.loads(self.page(f"api/{path}", urllib.parse.urlencode(fields).encode()))

    def call(self, task, *args):
        body = json.dumps({"args": args})
        return json.loads(self.page(f"api/task/async-apply/{task}", body.encode()))["task-id"]

    def worker(self):
        return self.get(f"workers?refresh=1&workername={WORKER}").get(WORKER, {})

    def task(self, task_id):
        return self.get("tasks").get(task_id, {})


@pytest.mark.parametrize(
    ("fleet", "runs_on", "scales"),
    [("redis", "celery", False), ("amqp", "celery", True), ("sqlite", "potatoq", False)],
    indirect=["fleet"],
)
def test_flower_shows_our_worker_and_its_buttons_work(fleet, runs_on, scales):
    worker = fleet.worker("potatoq", *["--autoscale=2,1"] * scales, queues="celery")
    flower = Flower(fleet, runs_on)
    worker.wait_for_log("enabled by remote")
    fleet.wait_until(lambda: flower.get("workers?status=1").get(WORKER))
    fleet.wait_until(lambda: WORKER in flower.get("workers?refresh=1"))
    fleet.wait_until(lambda: {"stats", "conf", "registered", "active_queues"} <= flower.worker().keys())

    def finished(task_id, state):
        fleet.wait_until(lambda: flower.task(task_id).get("state") == state)
        return flower.task(task_id)

    # Flower may still be subscribing to task events.
    echoed = fleet.wait_until(
        lambda: flower.call("echo", 1) and next(iter(flower.get("tasks?state=SUCCESS&taskname=echo")), None)
    )
    assert finished(echoed, "SUCCESS")["result"] == "('potatoq', (1,), {})"
    assert finished(flower.call("refuse"), "FAILURE")["exception"] == "Refused('no', 1)"

    stuck = flower.call("noted", "stuck", 120)
    finished(stuck, "STARTED")
    assert echoed in flower.page(f"task/{echoed}")
    assert WORKER in flower.page("workers?json=1")
    fleet.wait_until(lambda: flower.worker().get("active"))
    assert stuck in flower.page(f"worker/{WORKER}")
    flower.press(f"task/revoke/{stuck}", terminate="true")
    finished(stuck, "REVOKED")

    flower.press("task/rate-limit/echo", ratelimit="50/s", workername=WORKER)
    flower.press(f"worker/queue/add-consumer/{WORKER}", queue="extra")
    flower.press(f"worker/queue/cancel-consumer/{WORKER}", queue="extra")
    if scales:
        flower.press(f"worker/pool/autoscale/{WORKER}", min=2, max=3)
    else:
        flower.press(f"worker/pool/grow/{WORKER}", n=2)
        flower.press(f"worker/pool/shrink/{WORKER}", n=1)
    fleet.wait_until(lambda: len(flower.worker()["stats"]["pool"]["processes"]) == 2)
    flower.press(f"worker/pool/restart/{WORKER}")
    flower.press("task/timeout/noted", soft=0.2, hard=60, workername=WORKER)
    assert "SoftTimeLimitExceeded" in finished(flower.call("noted", "slow", 120), "FAILURE")["exception"]
    fleet.wait_until(lambda: "echo [rate_limit=50/s]" in flower.worker()["registered"])

    flower.press(f"worker/shutdown/{WORKER}")
    assert worker.popen.wait(60) == 0
    fleet.wait_until(lambda: not flower.get("workers?status=1").get(WORKER))
