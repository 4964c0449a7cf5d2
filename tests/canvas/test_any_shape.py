"""Random workflows, run by a worker and checked against a plain reading of what each part means."""

import random
import zlib
from collections import Counter

import pytest

from potatoq import chain, chord, group, signature
from potatoq.contrib.testing.worker import start_worker
from potatoq.exceptions import ChordError
from tests.support.waiting import wait_until

STORES = ["cache+memory://", "sqlite:///{}/results.sqlite3", "db+sqlite:///{}/polled.sqlite3"]


def digest(label, *given):
    return zlib.crc32(repr((label, *given)).encode())


def shape(rng, labels, depth):
    kind = rng.choice(["task", "chain", "chain", "group", "chord", "replaced"]) if depth else "task"
    if kind == "task":
        labels.append(len(labels))
        return kind, labels[-1]
    count = 1 if kind == "replaced" else rng.randint(2, 3) + (kind == "chord")
    return kind, [shape(rng, labels, rng.randrange(depth)) for _ in range(count)]


def side_by_side(members, given):
    for kind, parts in members:
        yield from side_by_side(parts, given) if kind == "group" else [meaning((kind, parts), given)]


def meaning(node, given=()):
    match node:
        case "task", label:
            return digest(label, *given)
        case "group", members:
            return list(side_by_side(members, given))
        case "chord", [*header, body]:
            return meaning(body, [list(side_by_side(header, given))])
        case _, steps:
            for step in steps:
                given = [meaning(step, given)]
            return given[0]


def build(app, node):
    kind, parts = node
    if kind == "task":
        return app.signature("step", kwargs={"label": parts})
    built = [build(app, part) for part in parts]
    if kind == "replaced":
        return app.signature("replaced", kwargs={"by": built[0]})
    return chord(built[:-1], built[-1]) if kind == "chord" else {"chain": chain, "group": group}[kind](built)


@pytest.fixture
def app(memory_app):
    app = memory_app
    app.conf.result_chord_retry_interval = 0.01
    app.ran, app.failing = Counter(), None

    @app.task(name="step")
    def step(*given, label):
        app.ran[label] += 1
        if label == app.failing:
            raise KeyError(label)
        return digest(label, *given)

    @app.task(name="replaced", bind=True)
    def replaced(self, *given, by):
        return self.replace(signature(by).clone(given))

    return app


def shapes(count):
    for seed in range(count):
        labels = []
        yield shape(random.Random(seed), labels, 4), labels


@pytest.mark.parametrize("store", STORES[:2])
def test_each_task_runs_once_with_the_right_arguments(app, store, tmp_path):
    app.conf.result_backend = store.format(tmp_path)
    with start_worker(app, loglevel="critical"):
        for node, labels in shapes(150):
            app.ran.clear()
            assert build(app, node).delay().get(timeout=60) == meaning(node), node
            assert app.ran == Counter(labels), node


def test_a_store_that_cannot_count_gives_the_same(app, tmp_path):
    app.conf.result_backend = STORES[2].format(tmp_path)
    with start_worker(app, loglevel="critical"):
        sent = [(build(app, node).delay(), node) for node, _ in shapes(40)]
        for result, node in sent:
            assert result.get(timeout=120, interval=0.02) == meaning(node), node


def test_eager_runs_agree(app):
    for node, _ in shapes(150):
        assert build(app, node).apply().get() == meaning(node), node


def leaves(result):
    return (
        [leaf for each in result.results for leaf in leaves(each)] if hasattr(result, "results") else [result]
    )


@pytest.mark.parametrize("store", STORES[:2])
def test_whichever_task_fails_nothing_is_left_pending(app, store, tmp_path):
    app.conf.result_backend = store.format(tmp_path)
    with start_worker(app, loglevel="critical"):
        for seed, (node, labels) in enumerate(shapes(150)):
            app.failing = random.Random(seed).choice(labels)
            result = build(app, node).delay()
            explain = f"{app.failing} failed in {node}".strip
            ends = leaves(result)
            wait_until(lambda ends=ends: all(end.ready() for end in ends), 20, explain)
            with pytest.raises((KeyError, ChordError)):
                result.get(timeout=60)
