"""Each contender's best honest set-up, and the cases that all of them run."""

from dataclasses import dataclass, field
from functools import partial

from benchmarks.report import BARE, US, Case
from benchmarks.servers import BROKERS
from benchmarks.trial import Trial

PROJECT = "benchmarks.contenders.celery_api"


@dataclass
class Contender:
    name: str
    module: str
    brokers: str
    workers: list[str]  # a command for each, which together make two worker processes
    setup: dict = field(default_factory=dict)
    confirmed: dict = field(default_factory=dict)  # what makes a send wait for RabbitMQ's confirmation
    env: dict = field(default_factory=dict)


_SOLO = f"celery -A {PROJECT} worker -P solo --prefetch-multiplier 128"
_SOLO += " --without-gossip --without-mingle --without-heartbeat"
_TASKIQ = "taskiq worker benchmarks.contenders.taskiq_app:broker -w 2 --log-level WARNING --no-parse"
_TASKIQ += " --max-async-tasks 256 --max-prefetch 256"

CONTENDERS = [
    Contender(
        US, "celery_api", " ".join(BROKERS), [f"potatoq -A {PROJECT} worker -c 2"], {"library": "potatoq"}
    ),
    Contender(
        "Celery",
        "celery_api",
        "redis amqp",
        [f"{_SOLO} -n one", f"{_SOLO} -n two"],
        {"library": "celery"},
        confirmed={"settings": {"broker_transport_options": {"confirm_publish": True}}},
    ),
    Contender(
        "Huey",
        "huey_app",
        "redis sqlite postgres",
        ["huey.bin.huey_consumer benchmarks.contenders.huey_app.huey -w 2 -k process -q -n -d 0.01"],
    ),
    Contender(
        "Dramatiq",
        "dramatiq_app",
        "redis amqp",
        ["dramatiq benchmarks.contenders.dramatiq_app -p 2 -t 1"],
        confirmed={"confirmed": True},
        env={"dramatiq_queue_prefetch": "1000"},
    ),
    Contender("Taskiq", "taskiq_app", "redis amqp", [_TASKIQ]),
    Contender("Taskiq (streams)", "taskiq_app", "redis", [_TASKIQ], {"stream": True}),
    Contender("PgQueuer", "pgqueuer_app", "postgres", ["benchmarks.contenders.pgqueuer_app"] * 2),
    Contender(BARE, "bare", " ".join(BROKERS), ["benchmarks.contenders.bare"] * 2),
]


def drain(plan, broker, contender):
    with Trial(plan.servers, broker, plan.tasks, contender.env, **contender.setup) as trial:
        # potatoq fills Celery's queue too: the messages are the same, and it saves time.
        trial.client(contender.module, "fill", {"library": "potatoq"}, tasks=plan.tasks)
        for command in contender.workers:
            trial.start(command.split())
        return trial.drain_rate(plan.seconds)


def send(plan, broker, contender, action="send"):
    confirmed = contender.confirmed if action == "send" and broker == "amqp" else {}
    with Trial(plan.servers, broker, 0, **contender.setup | confirmed) as trial:
        return trial.client(contender.module, action, seconds=plan.seconds / 3, most=plan.tasks)


def _on_each_broker(plan, measure, without=()):
    for broker in plan.brokers:
        chosen = [each for each in CONTENDERS if broker in each.brokers.split() and each.name not in without]
        yield Case(
            BROKERS[broker], "tasks/s", {each.name: partial(measure, plan, broker, each) for each in chosen}
        )


def drain_cases(plan):
    return _on_each_broker(plan, drain)


def send_cases(plan):
    return _on_each_broker(plan, send, without=[BARE])


def bulk_cases(plan):
    return _on_each_broker(plan, partial(send, action="send_bulk"), without=[BARE])
