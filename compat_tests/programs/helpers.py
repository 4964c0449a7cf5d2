"""The modules under `utils`, and `states`, `exceptions` and `local`."""

import copy
import decimal
import io
import logging
import pickle
import threading
import uuid as stock_uuid
from collections import OrderedDict, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from celery import Celery, exceptions, local, platforms, states, utils
from celery.utils import (
    abstract,
    collections,
    debug,
    deprecated,
    functional,
    graph,
    imports,
    iso8601,
    log,
    nodenames,
    objects,
    serialization,
    sysinfo,
    term,
    text,
    threads,
)
from celery.utils import time as times
from celery.utils.dispatch import Signal
from celery.utils.saferepr import saferepr
from observing import error_of, see, see_better, see_each

OSLO, UTC_ZONE = ZoneInfo("Europe/Oslo"), ZoneInfo("UTC")
NAIVE = datetime(2024, 3, 30, 13, 45, 10, 500)
AWARE = NAIVE.replace(tzinfo=OSLO)


def iso(moment):
    return moment.isoformat()


# Time

see_each(times.rate, "10/s", "30/m", "100/h", "2.5", 4, 0, None, "0/m", "", 1.5)
see_each(times.humanize_seconds, 0, 0.4, 1, 1.001, 59.999, 60, 90, 3600, 5400, 86400, 4 * 86400, -3)
see_each(times.weekday, "mon", "Sunday", "SAT", "noday")
see_each(times.yearmonth, "jan", "December", "x")
see_each(times.maybe_timedelta, 3, 1.5, timedelta(1), None, "3")
see_each(times.maybe_iso8601, None, "", "2024-01-02", "2024-01-02T03:04:05", NAIVE)
see(
    lambda: iso(times.maybe_iso8601("2024-01-02T03:04:05Z")),
    lambda: iso(times.maybe_iso8601("2024-01-02T03:04:05.5+02:00")),
    lambda: iso(times.maybe_iso8601("20240102T030405")),
    lambda: iso(times.maybe_iso8601("2024-01")),
    lambda: iso(times.maybe_iso8601("2024-01-02T24:00:00")),
    lambda: error_of(times.maybe_iso8601, "soon"),
    lambda: times.humanize_seconds(70, prefix="in", sep=" "),
    lambda: times.humanize_seconds(0.25, microseconds=True),
    lambda: times.humanize_seconds(0, now="at once"),
    lambda: [iso(times.delta_resolution(AWARE, timedelta(seconds=n))) for n in (1, 60, 3600, 86400)],
    lambda: [iso(times.delta_resolution(NAIVE, timedelta(seconds=n))) for n in (1, 60, 3600, 86400)],
    lambda: times.remaining(AWARE, timedelta(hours=1), AWARE),
    lambda: times.remaining(AWARE, timedelta(hours=1), AWARE, relative=True),
    lambda: times.remaining(AWARE, timedelta(days=1), AWARE),
    lambda: times.remaining(AWARE, timedelta(days=1), AWARE + timedelta(hours=20)),
    lambda: times.remaining(AWARE, timedelta(days=1), AWARE + timedelta(hours=20), relative=True),
    lambda: times.remaining(NAIVE, timedelta(minutes=1), NAIVE + timedelta(minutes=3)),
    lambda: times.remaining(AWARE, times.ffwd(hour=15, minute=0), AWARE),
    lambda: [times.is_naive(NAIVE), times.is_naive(AWARE)],
    lambda: iso(times.make_aware(NAIVE, OSLO)),
    lambda: iso(times.make_aware(datetime(2024, 10, 27, 2, 30), OSLO)),
    lambda: iso(times.make_aware(datetime(2024, 3, 31, 2, 30), OSLO)),
    lambda: iso(times.localize(NAIVE, OSLO)),
    lambda: iso(times.localize(NAIVE.replace(tzinfo=UTC_ZONE), OSLO)),
    lambda: iso(times.localize(NAIVE.replace(tzinfo=UTC), OSLO)),
    lambda: iso(times.localize(AWARE, ZoneInfo("Asia/Tokyo"))),
    lambda: [iso(times.to_utc(NAIVE)), iso(times.to_utc(AWARE))],
    lambda: [iso(times.maybe_make_aware(each)) for each in (NAIVE, AWARE)],
    lambda: iso(times.maybe_make_aware(NAIVE, OSLO)),
    lambda: iso(times.maybe_make_aware(NAIVE, "Europe/Oslo", naive_as_utc=False)),
    lambda: iso(times.add_seconds_to_datetime(AWARE, 86400)),
    lambda: times.subtract_datetimes(AWARE + timedelta(1), AWARE),
    lambda: [
        times.timezone.utc,
        times.timezone.get_timezone("Europe/Oslo"),
        times.timezone.tz_or_local(OSLO),
    ],
    lambda: iso(times.timezone.to_local(NAIVE, OSLO)),
    lambda: iso(times.timezone.to_local(NAIVE.replace(tzinfo=UTC_ZONE), "Asia/Tokyo")),
    lambda: iso(times.timezone.to_local_fallback(NAIVE)),
    lambda: iso(times.timezone.to_system(AWARE)),
    lambda: [
        repr(times.LocalTimezone()),
        times.LocalTimezone().utcoffset(NAIVE),
        times.LocalTimezone().dst(NAIVE),
    ],
    lambda: times.ffwd(year=2025, weekday=2, hour=3),
    lambda: iso(NAIVE + times.ffwd(month=2, day=31)),
    lambda: iso(NAIVE + times.ffwd(weekday=0, weeks=1, microsecond=0)),
    lambda: times.ffwd().__radd__(3),
    lambda: times.utcoffset(),
    lambda: times.adjust_timestamp(1000.0, -2, here=lambda: 1),
    lambda: [times.get_exponential_backoff_interval(2, n, 60) for n in (0, 1, 4, 5, 100)],
    lambda: [
        times.get_exponential_backoff_interval(-4, 3, 60),
        times.get_exponential_backoff_interval(0.5, 1, 9),
    ],
    lambda: {times.get_exponential_backoff_interval(1, 1, 60, full_jitter=True) for _ in range(200)},
    lambda: [times.DAYNAMES, times.WEEKDAYS, times.MONTHNAMES, times.YEARMONTHS],
    lambda: iso(iso8601.parse_iso8601("2024-01-02T03:04:05+01:00")),
    lambda: iso(iso8601.parse_iso8601("2024-01-02T03:04:05")),
    lambda: error_of(iso8601.parse_iso8601, "soon"),
)

# Text

see(
    lambda: [text.abbr(each, 6) for each in (None, "short", "rather long")],
    lambda: [
        text.abbr("rather long", 6, None),
        text.abbr("rather long", 6, "~"),
        text.abbr("rather long", 6, False),
    ],
    lambda: [text.abbrtask("shop.orders.tasks.ship", n) for n in (3, 10, 16, 40)],
    lambda: [text.abbrtask(None, 3), text.abbrtask("nodots", 3)],
    lambda: [text.truncate("one two three", n) for n in (0, 3, 8, 13, 14)],
    lambda: [text.pluralize(n, "box", "es") for n in (0, 1, 2, 1.0)],
    lambda: [text.str_to_list("a,b"), text.str_to_list(["a"])],
    lambda: [text.dedent("    a\n      b\n c"), text.dedent_initial("  a", 2), text.indent("a\nb", 2)],
    lambda: text.fill_paragraphs("one two three\nfour five", 8),
    lambda: [text.join(["a", "", None, "b"]), text.ensure_sep("/", "a", 3), text.ensure_newlines("a\n")],
    lambda: [text.pretty(each) for each in ({"a": 1}, (1, 2), [1], "x", {}, dict.fromkeys("abcd", "x" * 30))],
    lambda: [text.match_case("Ab", "X"), text.match_case("Ab", "x")],
    lambda: text.simple_format("%a-%b %%", {"a": "1", "b": lambda: "2"}),
    lambda: error_of(text.simple_format, "%z", {}),
    lambda: text.remove_repeating_from_task("a.b.add", "a.b.add(1) | a.b.mul(2) | c.add()"),
    lambda: text.remove_repeating("a.", "a.b(1) | a.c()"),
    lambda: text.WhateverIO(b"abc").getvalue(),
)

Point = namedtuple("Point", "x y")
LOOP = [1]
LOOP.append(LOOP)
see_each(
    saferepr,
    *(1, 2.5, None, "it's", 'a "b"', "é", b"abc", b"\xff\x00", (), (1,), [], {}, set(), {1}, frozenset({1})),
    *(
        {"a": [1, (2, 3)]},
        [[[[[1]]]]],
        OrderedDict(a=1),
        deque([1]),
        range(3),
        decimal.Decimal("1.5"),
    ),
    *(NAIVE, ValueError("x"), {1: {2: {3: {4: 5}}}}, bytearray(b"a"), [decimal.Decimal(1), True]),
)
see(
    lambda: [saferepr("abcdefghij" * 3, maxlen=n) for n in (5, 10, 31)],
    lambda: [saferepr({"key": "v" * 50, "other": 1}, maxlen=n) for n in (10, 20)],
    lambda: saferepr([[1, [2]], 3], maxlevels=1),
    lambda: saferepr(b"abcdefghij", maxlen=4),
    lambda: saferepr(LOOP).partition(" with id")[0],
)

paint = term.colored(enabled=True)
see(
    lambda: [
        str(getattr(paint, name)("x")) for name in ("red", "bold", "underline", "blink", "reverse", "bright")
    ],
    lambda: [str(getattr(paint, name)("x")) for name in ("ired", "igreen", "iwhite", "black", "reset")],
    lambda: str(paint.blue("a", paint.red("b"), 3)),
    lambda: [paint.blue("a", paint.red("b")).no_color(), repr(paint.red("a")), paint.red("a") + "b"],
    lambda: [str(term.colored(enabled=False).red("a")), sorted(paint.names), str(paint.reset())],
    lambda: str(paint.node(["a"], term.fg(31))),
)

# Names

see(
    lambda: [nodenames.nodename("a", "b"), nodenames.nodesplit("a@b@c"), nodenames.nodesplit("a")],
    lambda: [nodenames.default_nodename(each) for each in (None, "a", "a@", "@b", "a@b")],
    lambda: nodenames.node_format("%n %h %d %p %i%I", "w@one.example.org"),
    lambda: nodenames.host_format("%n.%d", "one.example.org"),
    lambda: nodenames.anon_nodename("h", "x").rstrip("@h").rstrip("0123456789"),
    lambda: [(q.name, q.exchange.name, q.routing_key, q.auto_delete) for q in [utils.worker_direct("a@b")]],
    lambda: [imports.qualname(each) for each in (Point, Point(1, 2), iso, OrderedDict.move_to_end.__class__)],
    lambda: [imports.symbol_by_name(each) for each in ("collections:deque", "collections.deque", deque)],
    lambda: imports.symbol_by_name("q", {"q": "collections:deque"}),
    lambda: imports.symbol_by_name("collections:nope", default=3),
    lambda: [error_of(imports.symbol_by_name, each) for each in ("nope.nope", "collections:nope", ":x", "")],
    lambda: imports.instantiate("collections:deque", [1]),
    lambda: [error_of(imports.find_module, each) for each in ("os.nope", "json.nope", "nope")],
    lambda: imports.module_file(SimpleNamespace(__file__="a/b.pyc")),
    lambda: [
        imports.gen_task_name(Celery(main), "f", where)
        for main in ("m", None)
        for where in ("__main__", "json", "gone", None)
    ],
    lambda: stock_uuid.UUID(utils.uuid()).version,
    lambda: utils.uuid(lambda: 7),
)

# Functions


def takes(a, b=1, *rest, c, d=2, **more):
    pass


see(
    lambda: list(functional.chunks(iter(range(5)), 2)),
    lambda: [functional.padlist([1], 3), functional.padlist([1, 2, 3], 2, 0)],
    lambda: [
        functional.first(None, [None, 0, 1]),
        functional.first(bool, [0, 2]),
        functional.first(bool, []),
    ],
    lambda: functional.firstmethod("get")([{}, object(), {"a": 1}], "a"),
    lambda: [functional.maybe_list(each) for each in (None, 1, "ab", [1], (1,), {"a": 1}, {1})],
    lambda: [functional.is_list(each) for each in (None, "ab", b"ab", [], {}, iter(()))],
    lambda: [
        functional.maybe(int, "1"),
        functional.maybe(int, None),
        functional.noop(1),
        functional.pass1(1, 2),
    ],
    lambda: functional.mattrgetter("real", "nope")(3),
    lambda: [list(functional.uniq([1, 2, 1])), list(functional.lookahead(iter("abc")))],
    lambda: [functional.seq_concat_item((1,), 2), functional.seq_concat_item([1], 2)],
    lambda: [functional.seq_concat_seq(a, b) for a, b in (([1], (2, 3)), ((1,), [2, 3]), ([1], (2,)))],
    lambda: [functional.is_numeric_value(each) for each in (1, 1.5, True, "1", None)],
    lambda: [functional.fun_accepts_kwargs(each) for each in (takes, iso)],
    lambda: [bool(functional.arity_greater(iso, n)) for n in (0, 1)],
    lambda: [bool(functional.fun_takes_argument(name, iso)) for name in ("moment", "x")],
    lambda: [error_of(functional.head_from_fun(takes), 1, **each) for each in ({}, {"c": 1})],
    lambda: functional.dictfilter({"a": None, "b": 0}, c=1),
    lambda: [functional.maybe_evaluate(functional.mlazy(lambda: 3)), repr(functional.mlazy(lambda: 3))],
    lambda: [functional.memoize(maxsize=1)(abs)(-1), list(functional.LRUCache(1))],
)


@see
def a_regenerated_iterator():
    items = functional.regen(iter(range(4)))
    before = [repr(items), items[1], bool(items)]
    return (
        before,
        items[-1],
        len(items),
        list(items),
        repr(items),
        pickle.loads(pickle.dumps(items)),
        items[1:],
    )


@see
def a_cached_property():
    class Thing:
        reads = 0

        @utils.cached_property
        def value(self):
            self.reads += 1
            return self.reads

    thing = Thing()
    seen = [thing.value, thing.value]
    del thing.value
    seen.append(thing.value)
    thing.value = 9
    return seen, thing.value


@see
def deprecations():
    @deprecated.Callable(deprecation="1", removal="2", alternative="Use g.")
    def old():
        return 1

    class Thing:
        @deprecated.Property(removal="2")
        def value(self):
            return 2

    return old(), Thing().value, error_of(setattr, Thing(), "value", 1), error_of(delattr, Thing(), "value")


see(
    lambda: vars(objects.Bunch(a=1)),
    lambda: [objects.mro_lookup(bool, "real"), objects.mro_lookup(bool, "nope")],
    lambda: objects.FallbackContext(3, None).__enter__(),
    lambda: isinstance(Celery().task(iso), abstract.CallableTask),
    lambda: [isinstance(each, abstract.CallableSignature) for each in (Celery().signature("a"), {})],
    lambda: issubclass(abstract.CallableTask.register(Point), abstract.CallableTask),
    lambda: [debug.humanbytes(n) for n in (0, 900, 1024, 1500, 2**20, 5 * 2**30, 2**40)],
    lambda: [debug.hfloat(2.0), debug.hfloat(2.123456789), list(debug.sample(range(100), 4))],
    lambda: [len(sysinfo.load_average()), sysinfo.df("/").capacity > 0, sysinfo.df("/").total_blocks > 0],
)

# Collections


@see
def attributes_as_items_and_back():
    thing = collections.DictAttribute(SimpleNamespace(a=1))
    thing["b"], thing.c = 2, 3
    thing.setdefault("d", 4)
    loose = collections.AttributeDict(x=1)
    loose.y = 2
    found = [
        thing.get("z", 0),
        thing.d,
        "a" in thing,
        ("b", 2) in list(thing.items()),
    ]
    return found, error_of(thing.__getitem__, "z"), loose, error_of(getattr, loose, "z")


@see
def layered_mappings():
    layers = collections.ChainMap({"a": 1}, {"a": 2, "b": 3})
    layers.add_defaults({"c": 4, "b": 5})
    layers["d"] = 6
    found = [dict(layers), layers.changes, layers.defaults, len(layers), layers.pop("d"), layers.get("z")]
    return found, error_of(layers.pop, "b"), dict(layers.copy()), dict(collections.ChainMap.fromkeys("ab", 1))


@see
def a_configuration_view():
    view = collections.ConfigurationView({"a": 1, "app_p": 7}, [{"a": 2, "b": None, "c": 3}], prefix="app")
    view.d = 4
    found = [view.a, view.p, view["c"], view.first("b", "c"), "p" in view, "z" in view, view.get("z", 5)]
    view.setdefault("c", 9)
    view.setdefault("e", 9)
    found += [view.c, view.e, sorted(view), len(view), bool(view)]
    view.clear()
    return found, view.a, error_of(getattr, view, "z"), error_of(view.__getitem__, "z")


@see
def a_limited_set():
    recent = collections.LimitedSet(maxlen=3, expires=10)
    for number, item in enumerate("abcd"):
        recent.add(item, now=1e12 + number)
    found = [list(recent), "a" in recent, repr(recent), recent.as_dict(), recent.pop(), bool(recent)]
    found += [pickle.loads(pickle.dumps(recent)) == recent, recent != collections.LimitedSet()]
    recent.purge(now=1e12 + 12.5)
    found += [list(recent), recent.discard("zz"), recent.clear(), recent.pop("none")]
    return found, [error_of(collections.LimitedSet, **each) for each in ({"minlen": 2}, {"expires": -1})]


@see
def buffers():
    one, many = collections.Messagebuffer(3), collections.BufferMap(4)
    one.extend(range(5))
    many.extend("a", range(3))
    many.extend("b", range(3))
    found = [repr(one), one[0], 4 in one, list(reversed(one)), one.take(), list(one), one.take("none")]
    found += [repr(many), many.total, many.take("a"), many.take("a", "none"), many.take("z", 0), list(many)]
    return found, error_of(one.take), error_of(many.take, "z")


see(lambda: collections.lpmerge({"a": 1, "b": 2}, {"a": None, "b": 3}))

STEPS = graph.DependencyGraph([("a", []), ("b", ["a"]), ("c", ["b", "a"]), ("d", [])])


@see
def a_graph_in_dot():
    STEPS.to_dot(out := io.StringIO())
    return out.getvalue().splitlines()


see(
    lambda: [STEPS.topsort()[0], [STEPS.valency_of(each) for each in "abcz"], list(STEPS.edges())],
    lambda: [len(STEPS), "a" in STEPS, STEPS["c"], list(STEPS.items()), repr(STEPS)],
    lambda: graph.DependencyGraph([("c", ["b"]), ("b", ["a"]), ("a", [])]).topsort(),
)
see_better(lambda: error_of(graph.DependencyGraph([("a", ["b"]), ("b", ["a"])]).topsort), graph.CycleError)
see_better(lambda: saferepr(list(range(30)), maxlen=10), "[0, 1, 2, ...]")

# Exceptions and values through serializers


class Picky(KeyError):
    def __init__(self, a, b):
        super().__init__(a)


see_each(serialization.strtobool, "yes", "OFF", "1", True, None)
see_each(
    serialization.jsonify,
    *(1, "a", None, [1, (2,)], {"a": {"b": 1}}, NAIVE, AWARE, NAIVE.replace(tzinfo=UTC), date(2024, 1, 2)),
    *(time(3, 4, 5), time(3, 4, 5, 678900), timedelta(1, 2)),
)
see(
    lambda: error_of(serialization.strtobool, "maybe"),
    lambda: error_of(serialization.jsonify, object()),
    lambda: serialization.jsonify(
        {"a": 1, "b": {1}}, keyfilter=lambda key: key != "a", unknown_type_filter=repr
    ),
    lambda: serialization.get_pickleable_exception(Picky(1, 2)),
    lambda: serialization.get_pickleable_exception(ValueError(threading.Lock())).restore(),
    lambda: serialization.get_pickleable_etype(type("Local", (Exception,), {"__module__": "gone"})),
    lambda: [
        (cls.__module__, cls.__bases__) for cls in [serialization.create_exception_cls("E", "m", KeyError)]
    ],
    lambda: serialization.ensure_serializable([1, {2}], __import__("json").dumps),
    lambda: serialization.b64decode(serialization.b64encode("é")),
    lambda: serialization.raise_with_context(KeyError(1)),
)


def retry(*args, **kwargs):
    error = exceptions.Retry(*args, **kwargs)
    return str(error), error.humanize(), vars(error), vars(pickle.loads(pickle.dumps(error)))


def forms_of(error):
    again = pickle.loads(pickle.dumps(error))
    return str(error), repr(error), error.args, type(again), again.args, vars(copy.copy(error))


see(
    lambda: retry(),
    lambda: retry("later", KeyError(1), 3),
    lambda: retry(exc=KeyError(1), when=3),
    lambda: retry(exc="text", when=NAIVE),
    lambda: forms_of(exceptions.Reject("why", requeue=True)),
    lambda: forms_of(exceptions.NotRegistered("a.b")),
    lambda: forms_of(exceptions.MaxRetriesExceededError("x", task_args=[1], task_kwargs={"a": 1})),
    lambda: forms_of(exceptions.BackendGetMetaError("x", task_id="1")),
    lambda: forms_of(exceptions.BackendStoreError("x", task_id="1", state="SUCCESS")),
    lambda: forms_of(exceptions.SoftTimeLimitExceeded(3)),
    lambda: forms_of(exceptions.TimeLimitExceeded(3)),
    lambda: forms_of(exceptions.WorkerShutdown(3)),
    lambda: [
        exceptions.CeleryCommandException("x", 3).exit_code,
        exceptions.CeleryCommandException("x", 3).message,
    ],
    lambda: [
        states.state(a) > states.state(b) for a in states.PRECEDENCE[:5] for b in ("STARTED", "MINE") if a
    ],
    lambda: [states.READY_STATES, states.UNREADY_STATES, states.ALL_STATES, states.EXCEPTION_STATES],
)

# Proxies, locals and signals


@see
def a_proxy():
    number, items = local.Proxy(lambda: 7), local.Proxy(lambda found=[1, 2]: found)
    items[0] = 5
    sums = [number + 1, number * 2, -number, number // 2, number % 4, number**2, divmod(number, 2), ~number]
    return sums, number == 7, hash(number), str(number), isinstance(number, int), list(items), 2 in items


@see
def a_promise():
    calls = []
    promise = local.PromiseProxy(lambda: calls.append("made") or "x")
    promise.__then__(calls.append, "then")
    return promise.__evaluated__(), promise.upper(), promise.upper(), calls, local.maybe_evaluate(promise)


@see
def thread_locals():
    stack, values = threads.LocalStack(), threads.Local()
    stack.push(1)
    stack.push(2)
    values.a, elsewhere = 1, []
    other = threading.Thread(target=lambda: elsewhere.extend([stack.top, hasattr(values, "a")]))
    other.start()
    other.join()
    return (
        elsewhere,
        stack.top,
        len(stack),
        list(stack.stack),
        stack.pop(),
        stack.pop(),
        stack.pop(),
        stack.top,
    )


@see
def a_signal():
    signal, sender = Signal(name="mine", providing_args=["a"]), object()

    def for_all(a, **_):
        return a

    def failing(**_):
        raise KeyError(1)

    logging.disable()
    signal.connect(for_all)
    signal.connect(for_all)
    signal.connect(sender=sender, dispatch_uid="one")(failing)
    answers = [[answer for _, answer in signal.send(each, a=1)] for each in (None, sender)]
    logging.disable(logging.NOTSET)
    left = [
        signal.disconnect(for_all),
        signal.disconnect(for_all),
        signal.has_listeners(),
        len(signal.receivers),
    ]
    return answers, left, repr(signal), error_of(signal.connect, iso)


# Logging and the platform


@see
def output_as_log_records():
    logger = logging.getLogger("printed")
    logger.addHandler(logging.StreamHandler(out := io.StringIO()))
    stream = log.LoggingProxy(logger, "ERROR")
    counts = [stream.write("a\n"), stream.write("  b  "), stream.write("\n"), stream.writelines(["c", "d"])]
    stream.close()
    return counts, stream.write("e"), out.getvalue(), stream.isatty(), stream.closed


def formatted(message, level=logging.ERROR, **options):
    return log.ColorFormatter(**options).format(logging.LogRecord("n", level, "", 0, message, (), None))


see(
    lambda: [log.mlevel(each) for each in ("info", 10, None, "FATAL")],
    lambda: [log.LOG_LEVELS[each] for each in ("DEBUG", "FATAL", 10, 50)],
    lambda: [log.get_task_logger("shop.tasks").parent.name, log.get_logger("shop").parent.name],
    lambda: [error_of(log.get_task_logger, each) for each in ("celery", "celery.task")],
    lambda: [formatted("a"), formatted("a", logging.INFO), formatted("a", use_color=False), formatted(3)],
    lambda: [platforms.signals.signum(each) for each in ("TERM", "SIGINT", 9)],
    lambda: [platforms.signals.supported("NOPE"), error_of(platforms.signals.signum, "term")],
    lambda: [platforms.signal_name(15), platforms.parse_uid("root"), platforms.parse_gid(0)],
    lambda: [
        platforms.get_errno_name("ENOENT"),
        platforms.EX_OK,
        platforms.EX_FAILURE,
        platforms.EX_UNAVAILABLE,
    ],
    lambda: [platforms.strargv(["celery", "worker", "-l", "x"]), platforms.get_fdmax() > 0],
    lambda: platforms.pyimplementation(),
)
