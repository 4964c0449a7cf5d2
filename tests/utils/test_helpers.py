import copy
import importlib
import inspect
import io
import pickle
import threading
import time

import pytest

from potatoq.exceptions import CDeprecationWarning
from potatoq.local import PromiseProxy, Proxy, maybe_evaluate
from potatoq.utils import cached_property, debug, deprecated, functional, sysinfo, timer2
from potatoq.utils.abstract import CallableTask
from potatoq.utils.collections import AttributeDict, BufferMap, ConfigurationView, LimitedSet
from potatoq.utils.graph import CycleError, DependencyGraph
from potatoq.utils.threads import LocalStack

MODULES = "abstract collections debug deprecated functional imports iso8601 nodenames objects serialization"


@pytest.mark.parametrize("name", [*MODULES.split(), "sysinfo", "term", "text", "timer2"])
def test_celerys_exported_helpers_exist(name):
    theirs = pytest.importorskip(f"celery.utils.{name}")
    ours = importlib.import_module(f"potatoq.utils.{name}")
    assert [member for member in theirs.__all__ if not hasattr(ours, member)] == []


def test_a_proxy_follows_its_target():
    targets = [[1]]
    proxy = Proxy(lambda: targets[-1])
    targets.append([2, 3])
    proxy.append(4)
    assert isinstance(proxy, list)
    assert (len(proxy), proxy[0], proxy * 1, repr(proxy)) == (3, 2, [2, 3, 4], "[2, 3, 4]")
    assert pickle.loads(pickle.dumps(Proxy(dict, kwargs={"a": 1}))) == {"a": 1}
    assert Proxy(lambda: inspect.signature).__doc__ == inspect.signature.__doc__
    assert pickle.loads(pickle.dumps(Proxy)) is Proxy


def test_a_promise_is_evaluated_once_and_then_calls_back():
    calls, promise = [], PromiseProxy(object)
    promise.__then__(calls.append, "done")
    assert not calls
    assert maybe_evaluate(promise) is maybe_evaluate(promise)
    assert calls == ["done"]


def test_a_cached_property_computes_once_and_can_hook_writes():
    class Thing:
        @cached_property
        def token(self):
            return object()

        @cached_property
        def size(self):
            return 1

        @size.setter
        def size(self, value):
            return int(value)

    thing = Thing()
    assert thing.token is thing.token
    thing.size = "2"
    assert thing.size == 2
    del thing.size
    assert thing.size == 1


def test_a_head_checks_arguments_without_running_the_function():
    def add(self, x: int, /, y=object, *, z):
        raise AssertionError

    head = functional.head_from_fun(add, bound=True)
    head(1, z=2)
    with pytest.raises(TypeError, match=r"add\(\) missing 1 required keyword-only argument: 'z'"):
        head(1)


def test_regen_consumes_only_what_is_asked_for():
    source = iter(range(5))
    items = functional.regen(source)
    assert items[1] == 1
    assert next(source) == 2
    assert list(items) == list(items) == pickle.loads(pickle.dumps(items)) == [0, 1, 3, 4]


def test_sequence_helpers():
    assert list(functional.chunks(range(5), 2)) == [[0, 1], [2, 3], [4]]
    assert list(functional.lookahead("ab")) == [("a", "b"), ("b", None)]
    assert functional.padlist("ab", 3) == ["a", "b", None]
    assert [functional.maybe_list(each) for each in (None, "a", (1,))] == [None, ["a"], (1,)]
    lazy = functional.mlazy(object)
    assert lazy() is lazy()


def test_a_limited_set_drops_the_oldest_and_the_expired():
    items = LimitedSet(maxlen=3, expires=1000, minlen=1)
    for item in "abcad":
        items.add(item)
    assert list(items) == ["c", "a", "d"]
    assert pickle.loads(pickle.dumps(items)) == items
    items.purge(time.monotonic() + 2000)
    assert list(items) == ["d"]


def test_a_buffer_map_evicts_from_the_key_used_longest_ago():
    buffers = BufferMap(3)
    buffers.extend("a", [1, 2])
    buffers.extend("b", [3, 4])
    assert (buffers.take("a"), buffers.take("a", None), buffers.total) == (2, None, 2)


def test_mappings_with_attributes():
    view = ConfigurationView({}, [{"X_A": 1, "b": 2}], prefix="X")
    twin = copy.copy(view)
    twin.b = 3
    assert (view.a, view.b, twin.b, view.get("c")) == (1, 2, 3, None)
    assert pickle.loads(pickle.dumps(view)).a == 1
    assert pickle.loads(pickle.dumps(AttributeDict(a=1))).a == 1


def test_a_graph_orders_and_draws_its_objects():
    graph = DependencyGraph([("c", ["b"]), ("b", ['a"']), ('a"', [])])
    assert graph.topsort() == ['a"', "b", "c"]
    graph.to_dot(dot := io.StringIO())
    assert '"b" -> "a\\""' in dot.getvalue()
    graph.add_edge('a"', "c")
    with pytest.raises(CycleError):
        graph.topsort()


def test_each_thread_has_its_own_stack():
    stack, seen = LocalStack(), []
    stack.push(1)
    thread = threading.Thread(target=lambda: seen.append(stack.top))
    thread.start()
    thread.join()
    assert (seen, stack.pop(), stack.pop()) == ([None], 1, None)


def test_a_timer_calls_later_and_stops():
    timer, called = timer2.Timer(), threading.Event()
    timer.call_after(600, called.clear)
    timer.call_after(0.01, called.set)
    assert called.wait(30)
    timer.stop()
    assert not timer.is_alive()


def test_a_deprecated_property_warns_on_reads_and_writes():
    class Thing:
        @deprecated.Property(removal="2")
        def size(self):
            return self.stored

        @size.setter
        def size(self, value):
            self.stored = value

    thing = Thing()
    with pytest.warns(CDeprecationWarning) as warnings:
        thing.size = 1
        assert thing.size == 1
    assert [warning.filename for warning in warnings] == [__file__] * 2


def test_anything_with_a_tasks_methods_is_a_callable_task():
    assert issubclass(type("Duck", (), dict.fromkeys(["delay", "apply", "apply_async"])), CallableTask)
    assert not isinstance(print, CallableTask)


def test_the_cpu_budget_follows_the_tightest_control_group(tmp_path, monkeypatch):
    (tmp_path / "pod/app").mkdir(parents=True)
    (tmp_path / "pod/cpu.max").write_text("50000 100000\n")
    (tmp_path / "pod/app/cpu.max").write_text("max 100000\n")
    (tmp_path / "self").write_text("0::/pod/app\n")
    monkeypatch.setattr(sysinfo, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(sysinfo, "PROC_SELF_CGROUP", str(tmp_path / "self"))
    assert sysinfo.cpu_budget() == (1, sysinfo.available_cpu_count(), 0.5)


def test_debug_helpers():
    assert [debug.humanbytes(size) for size in (0, 2048, 1536)] == ["0b", "2KB", "1.5KB"]
    assert "test_debug_helpers" in debug.cry()
