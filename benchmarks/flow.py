"""Each flow rule, beside plain tasks and beside what a Python user would use for it today."""

from functools import partial

from benchmarks.peers import Contender
from benchmarks.report import US, Case
from benchmarks.servers import BROKERS
from benchmarks.trial import TASKS, Trial

RULES = ("no rule", "Limit", "Ordered", "Ordered by name", "Rate", "Fair", "Unique", "Debounce", "Batch")
PROJECT = "benchmarks.contenders.flow_app"


def _potatoq(processes, prefetch):
    return [f"potatoq -A {PROJECT} worker -c {processes}"]


def _celery(processes, prefetch):
    flags = (
        "-P solo --prefetch-multiplier 128 -n {name} --without-gossip --without-mingle --without-heartbeat"
    )
    return [f"celery -A benchmarks.contenders.once_app worker {flags}"] * processes


def _peer(name, module, broker):
    return Contender(
        name, module, broker, lambda processes, _: [f"benchmarks.contenders.{module}"] * processes
    )


OURS = Contender(US, "flow_app", " ".join(BROKERS), _potatoq)
# Each with the rules that it has, and those that are run without `--full`.
PEERS = [
    (_peer("pydocket", "docket_app", "redis"), "Limit Rate Unique Debounce", "Limit Rate Unique Debounce"),
    (Contender("celery-once", "once_app", "redis", _celery), "Unique", ""),
    (_peer("Procrastinate", "procrastinate_app", "postgres"), "Limit Ordered Unique", "Ordered"),
    (_peer("DBOS", "dbos_app", "postgres"), "Limit Ordered Rate Unique", "Limit Ordered Rate Unique"),
]
# Shares of the usual backlog. The slower a contender sends, the less it gets.
SHARES = {US: 0.5, "pydocket": 0.1, "celery-once": 0.1, "Procrastinate": 0.05, "DBOS": 0.025}


def trial_on(plan, broker, tasks, **setup):
    trial = Trial(plan.servers, broker, tasks, **setup)
    if broker == "amqp":
        trial.setup["state_url"] = trial.enter_context(plan.servers.empty("redis", trial.folder, trial.queue))
    return trial


def drain(plan, broker, contender, rule):
    tasks = max(round(plan.tasks * SHARES[contender.name]), 200)
    with trial_on(plan, broker, tasks, rule=rule) as trial:
        contender.client(trial, "fill", tasks=tasks)
        contender.start(trial, 2)
        # Calls that are sent by name are moved faster than they run, so the whole drain is timed.
        return trial.drain_rate(plan.seconds * 4 if rule.endswith("by name") else plan.seconds / 2)


def drain_among(plan, broker, blocked=0, keys=0):
    """The calls join their lines before the worker starts. A third process runs the one that blocks."""
    tasks = keys or plan.tasks // 2
    with trial_on(plan, broker, tasks, rule="Limit", **{"keys": keys} if keys else {}) as trial:
        trial.patience += blocked / 2000
        OURS.client(trial, "line_up", blocked=blocked, tasks=tasks)
        OURS.start(trial, 3 if blocked else 2)
        return trial.drain_rate(plan.seconds / 2)


def behind_tenant(plan, broker, tasks):
    with trial_on(plan, broker, tasks + 1, rule="Fair", task_seconds=0.01) as trial:
        OURS.start(trial, 2)
        sent = OURS.client(trial, "behind_tenant", tasks=tasks)
        trial.wait_until(lambda: trial.stamp(tasks))
        return (trial.stamp(tasks) - sent) * 1000


def cases(plan):
    for broker in plan.brokers:
        for rule in RULES if plan.full or broker in ("redis", "postgres") else RULES[:2]:
            peers = [
                peer
                for peer, has, usual in PEERS
                if peer.brokers == broker and rule in (has if plan.full else usual)
            ]
            found = {each.name: partial(drain, plan, broker, each, rule) for each in (OURS, *peers)}
            yield Case(f"{BROKERS[broker]}, {rule}", "tasks/s", found)


def crowd_cases(plan):
    sizes = (1_000_000, 100_000, 50_000)
    blocked, keys, flood = (size * plan.tasks // TASKS for size in sizes)
    rows = {
        "100 keys": ("tasks/s", drain_among),
        f"{blocked:,} calls blocked behind one key": ("tasks/s", partial(drain_among, blocked=blocked)),
        f"{keys:,} keys": ("tasks/s", partial(drain_among, keys=keys)),
        f"a tenant's wait behind another's {flood:,}": ("ms", partial(behind_tenant, tasks=flood)),
    }
    for broker in plan.brokers if plan.full else plan.brokers[:1]:
        for name, (unit, measure) in rows.items():
            yield Case(f"{BROKERS[broker]}, {name}", unit, {US: partial(measure, plan, broker)})
