"""Declaring tasks, and what they then look like."""

# ruff: noqa: SIM905

import copy
import functools
import inspect
import pickle
from unittest import mock

from celery import Celery, Task, current_app, current_task, shared_task
from celery.app.registry import TaskRegistry
from celery.app.task import Context
from celery.local import maybe_evaluate
from observing import error_of, named, see, see_each


def new_app(name="proj", **options):
    return Celery(name, broker="memory://", backend="cache+memory://", set_as_current=False, **options)


app = new_app()
app.set_current()


@app.task
def add(x, y=0):
    """Adds."""
    return x + y


@app.task(bind=True, name="t.bound", colour="red")
def bound(self, x: int = 0, *, k=None) -> dict:
    return vars(self.request)


@shared_task(max_retries=9)
def shared(x):
    """Shared."""
    return x


def nothing(*args, **kwargs):
    pass


def attribute(name):
    return getattr(add, name)


see_each(
    attribute,
    *"""
    name max_retries default_retry_delay rate_limit ignore_result trail send_events typing
    store_errors_even_if_ignored store_eager_result serializer time_limit soft_time_limit track_started
    acks_late acks_on_failure_or_timeout acks_on_failure acks_on_timeout reject_on_worker_lost
    retry_on_worker_lost throws expires priority resultrepr_maxsize abstract __name__ __qualname__
    __doc__ __bound__ MaxRetriesExceededError OperationalError request _decorated
    """.split(),
)
see(
    lambda: (repr(add), repr(shared), repr(Task())),
    lambda: (add.app is app, add.backend is app.backend, isinstance(add, Task), isinstance(add, app.Task)),
    lambda: (add(1, 2), add.run(1, 2), add.__wrapped__(1, 2), bound.__wrapped__(1), bound.colour),
    lambda: bound(1, k=2),
    lambda: (str(inspect.signature(add.run)), str(inspect.signature(bound.run)), bound.__annotations__),
    lambda: (str(inspect.signature(add)), str(inspect.signature(bound)), str(inspect.signature(shared))),
    lambda: (shared.name, shared.max_retries, shared.__doc__, shared.__name__, shared(1), shared.app is app),
    lambda: (add == app.tasks[add.name], shared == app.tasks[shared.name], len({add, app.tasks[add.name]})),
    lambda: maybe_evaluate(add) is app.tasks[add.name],
    lambda: (add._get_current_object() is app.tasks[add.name], add.__evaluated__()),
    lambda: [pickle.loads(pickle.dumps(task)) is app.tasks[task.name] for task in (add, shared)],
    lambda: copy.deepcopy(add) == add,
    lambda: sorted(app.tasks),
    lambda: add.name in new_app().tasks,
    lambda: (bool(current_task), app.current_task, app.current_worker_task, current_app.main),
    lambda: add.delay(),
    lambda: add.delay(1, 2, 3),
    lambda: add.delay(1, z=2),
    lambda: bound.delay(1, 2),
    lambda: error_of(add.apply_async, 1),
    lambda: error_of(add.apply_async, (1,), [2]),
    lambda: app.send_task("t.bound", "ab"),
    lambda: app.send_task("t.bound", (), [1]),
    lambda: add.apply_async((1,), time_limit=1, soft_time_limit=2).state,
    lambda: app.task(nothing, name="t.limits", time_limit=1, soft_time_limit=2).delay(),
    lambda: app.task(named(lambda x: x), name="t.loose", typing=False).delay().state,
    lambda: new_app(strict_typing=False).task(named(lambda x: x), shared=False).delay().state,
    lambda: error_of(app.task, 1),
    lambda: app.task(nothing, nothing),
    lambda: error_of(lambda: shared_task(shared).name),
    lambda: Task().run(),
    lambda: Task[int, int].__origin__,
    lambda: add.AsyncResult("i"),
    lambda: add._get_exec_options(),
    lambda: add.shadow_name((), {}, {}),
    lambda: add.retry(),
    lambda: add.retry(exc=KeyError("k")),
    lambda: add.add_to_chord(add.s(1)),
    lambda: app.tasks["unknown"],
    lambda: app.tasks.unregister("unknown"),
    lambda: TaskRegistry().register(Task),
    lambda: (app.gen_task_name("f", "m.n"), app.gen_task_name("f", "__main__")),
    lambda: Celery(set_as_current=False).gen_task_name("f", "__main__"),
    lambda: app.type_checker(named(lambda x: x))(),
)


def context_attribute(name):
    return getattr(Context(), name)


see_each(
    context_attribute,
    *"""
    args callbacks called_directly chain chord correlation_id delivery_info errbacks eta expires group
    group_index headers hostname id ignore_result is_eager kwargs logfile loglevel origin parent_id
    properties retries reply_to replaced_task_nesting root_id shadow taskset timelimit time_limit
    soft_time_limit utc stamped_headers stamps children
    """.split(),
)
see(
    lambda: Context(id="i", mine=1),
    lambda: Context({"id": "i"}, mine=1, task="t", lang="py").headers,
    lambda: Context(headers={"a": 1}, mine=1).headers,
    lambda: (Context(a=1).get("a"), Context().get("a", 2), Context().get("retries")),
    lambda: vars(Context(timelimit=(2, 1))),
    lambda: Context().as_execution_options(),
    lambda: Context(id="i", timelimit=(2, 1), group="g", ignore_result=True, a=1).as_execution_options(),
    lambda: Context(headers={"x-death": [], "x-first-death-queue": "q", "a": 1}).as_execution_options(),
    lambda: Context(stamped_headers=["a"], stamps={"a": 1, "b": 2}).as_execution_options(),
    lambda: vars(pickle.loads(pickle.dumps(Context(id="i")))),
    lambda: vars(copy.copy(Context(id="i"))),
)


def from_request(delivery_info):
    request = Context(id="i", args=[1], kwargs={}, delivery_info=delivery_info)
    return add.signature_from_request(request), add.signature_from_request(request, queue="other", a=1)


see_each(
    from_request,
    None,
    {"exchange": "", "routing_key": "q", "priority": 3},
    {"exchange": "e", "routing_key": "k"},
)


@see
def requests_stack():
    bound.push_request(id="outer")
    add.push_request(id="other")
    bound.push_request(id="inner")
    seen = [bound.request.id, bound.request_stack.top.id, len(bound.request_stack)]
    bound.pop_request()
    bound.pop_request()
    seen += [bound.request.id, add.request.id]
    add.pop_request()
    return [*seen, add.request.id, add.request_stack.top]


@see
def a_pushed_request_reaches_run():
    bound.push_request(id="i", retries=2)
    try:
        return bound.run(), bound()
    finally:
        bound.pop_request()


@see
def an_idle_request_keeps_what_is_set():
    bound.request.retries = 2
    try:
        return bound.run()
    finally:
        bound.request.clear()


@see
def methods_can_be_patched():
    fresh = app.task(named(lambda: 1), name="t.patched")
    with mock.patch.object(fresh, "delay", return_value=2), mock.patch.object(shared, "run", return_value=3):
        seen = [fresh.delay(), shared(1)]
    with mock.patch.object(fresh, "apply_async") as sent:
        fresh.delay(1, k=2)
    with mock.patch.object(fresh, "max_retries", 7):
        seen += [fresh.max_retries]
    return seen, sent.call_args.args, fresh.delay().state, shared(1), fresh.max_retries


@see
def send_task_sees_the_whole_call():
    with mock.patch.object(app, "send_task") as send:
        add.apply_async((1,), {"y": 2}, countdown=3, queue="q")
    return send.call_args.args, [send.call_args.kwargs[name] for name in ("countdown", "queue")]


@see
def settings_and_base_may_change_until_first_use():
    app = new_app()
    task = app.task(nothing, shared=False)
    before = (task.__evaluated__(), app.finalized, app.configured)
    app.conf.update(task_acks_late=True, task_serializer="pickle", task_default_rate_limit="1/s")
    app.Task = type("Later", (app.Task,), {"colour": "blue"})
    return before, task.acks_late, task.serializer, task.rate_limit, task.colour, app.finalized


@see
def settings_become_attributes():
    app = new_app()
    app.conf.update(task_time_limit=9, task_soft_time_limit=8, task_default_priority=4)
    task = app.task(nothing, shared=False)
    return task.time_limit, task.soft_time_limit, task.priority


class Blue(Task):
    colour = "blue"
    max_retries = 5


def base_given_as(task_cls):
    task = new_app(task_cls=task_cls).task(nothing, shared=False)
    return task.colour, task.max_retries, [cls.__name__ for cls in type(maybe_evaluate(task)).__mro__][:4]


see_each(base_given_as, Blue, "__main__:Blue", "__main__.Blue")
see(lambda: app.task(nothing, name="t.blue", base=Blue, max_retries=1).colour)


@see
def a_class_is_registered():
    class Counter(Task):
        calls = 0
        autoretry_for = (KeyError,)

        def run(self, x):
            self.calls += 1
            raise KeyError(x)

    task = app.register_task(Counter())
    return task.name, task.app is app, task.apply((1,)).result, task.calls


@see
def a_class_goes_straight_into_the_registry():
    class Direct(app.Task):
        name = "t.direct"

        def run(self):
            return self.name

    app.tasks.register(Direct)
    app.tasks["t.renamed"] = app.tasks["t.direct"]
    seen = app.tasks["t.renamed"].apply().get(), Direct.app is app, Direct().delay().state
    app.tasks.unregister(Direct)
    return seen, "t.direct" in app.tasks


@see
def an_unbound_class_takes_the_current_app():
    class Loose(Task):
        name = "t.loose_class"
        seen = ()

        @classmethod
        def on_bound(cls, app):
            cls.seen += (app.main,)

    return repr(Loose()), Loose.serializer, Loose().app.main, Loose.serializer, Loose.seen


@see
def a_subclass_of_a_bound_class_is_annotated():
    app = new_app()
    app.conf.task_annotations = {"*": {"rate_limit": "1/s"}, "t.one": {"rate_limit": "2/s", "colour": 1}}
    one, two = (app.task(nothing, name=name, shared=False) for name in ("t.one", "t.two"))
    return one.rate_limit, one.colour, two.rate_limit


@see
def an_annotation_wraps_a_method():
    def around(method):
        return lambda self, *args: ["around", method(self, *args)]

    app = new_app()
    app.conf.task_annotations = {"t.one": {"@__call__": around}}
    task = app.task(named(lambda x: x), name="t.one", shared=False)
    return task(1), task.apply((2,)).get()


@see
def a_name_keeps_its_first_task():
    first = app.task(named(lambda: 1), name="t.twice", shared=False)

    @app.task(name="t.twice", shared=False)
    def second():
        return 2

    return first(), second(), first == second


@see
def one_function_twice_is_no_clash():
    return [app.task(nothing, name="t.same").name for _ in range(2)]


@see
def a_class_replaces_the_task_of_its_name():
    app.task(named(lambda: 1), name="t.taken", shared=False)
    app.register_task(type("Taker", (Task,), {"name": "t.taken", "run": lambda self: 2})())
    return app.tasks["t.taken"]()


@see
def a_private_task_stays_with_its_app():
    app.task(nothing, name="t.private", shared=False)
    return "t.private" in new_app().tasks


@see
def a_shared_task_follows_the_current_app():
    other = new_app("other")
    other.set_current()
    try:
        return shared.app.main, shared.name, shared.s(1).app.main
    finally:
        app.set_current()


@see
def an_app_may_refuse_to_finalize_itself():
    app = new_app(autofinalize=False)
    task = app.task(nothing, shared=False)
    seen = error_of(task), error_of(lambda: app.tasks)
    app.finalize()
    return seen, task()


@see
def a_wrapped_function_is_checked_by_its_wrapper():
    @functools.wraps(named(lambda x: x))
    def wrapper(*args):
        return args

    return app.task(wrapper, name="t.wrapped").delay(1, 2).state


@see
def a_callable_object_or_method_is_a_task():
    class Adder:
        __name__ = "adder"
        __annotations__ = {}

        def __call__(self, x):
            return x + 1

        def method(self, x):
            return x + 2

    one, two = app.task(Adder(), name="t.object"), app.task(Adder().method)
    return one(1), two(1), two.name, error_of(one.delay), error_of(two.delay)


@see
def an_option_may_be_a_hook():
    seen = []
    task = app.task(named(lambda: 1 / 0), name="t.hook", on_failure=lambda self, exc, *rest: seen.append(exc))
    return task.apply().state, seen


@see
def a_replaced_header_checks_arguments():
    task = app.task(named(lambda request, x: x), name="t.header")
    task.__header__ = lambda x: None
    return task.delay(1).state, error_of(task.delay, 1, 2)


@see
def routing_attributes_are_accepted():
    class Routed(Task):
        queue = "q"

    tasks = [
        app.task(nothing, name="t.routed", queue="q", routing_key="k", exchange="e", shared=False),
        app.task(nothing, name="t.routed_by_base", base=Routed, shared=False),
    ]
    return [task.queue for task in tasks]


@see
def names_may_be_generated_otherwise():
    class Short(Celery):
        def gen_task_name(self, name, module):
            return f"short.{name}"

    app = Short(set_as_current=False)
    return app.task(nothing, shared=False).name, "short.shared" in app.tasks
