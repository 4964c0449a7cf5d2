"""The result classes, on outcomes stored by hand."""

import copy
import pickle
from unittest.mock import Mock, patch

from celery import Celery
from celery.app.task import Context
from celery.result import EagerResult, result_from_tuple
from observing import error_of, see, see_better

app = Celery("proj", broker="memory://", backend="cache+memory://")
backend, One, Group, Set = app.backend, app.AsyncResult, app.GroupResult, app.ResultSet

backend.mark_as_done("ok", 1)
backend.mark_as_done("two", 2)
backend.mark_as_started("started", pid=1)
backend.mark_as_retry("retried", ValueError(1), "trace")
backend.mark_as_failure("bad", KeyError("k"), "trace")
backend.mark_as_revoked("revoked", "why")
request = Context(id="root", group="g", parent_id="p")
request.children.extend([One("ok"), Group("inner", [One("two")])])
backend.mark_as_done("root", 5, request)
EVERY_STATE = ["none", "ok", "started", "retried", "bad", "revoked"]


def told(method):
    calls = []
    return method(callback=lambda *call: calls.append(call)), sorted(calls)


def answers(results):
    return results.ready(), results.successful(), results.failed(), results.completed_count()


class Hopeful(One):
    state = "SUCCESS"


@see
def a_set_asks_its_members():
    with patch.object(One, "ready", return_value=True):
        patched = answers(Set([One("none")]))
    double = Mock(
        **{"ready.return_value": True, "successful.return_value": False, "failed.return_value": True}
    )
    return patched, answers(Set([Hopeful("none"), One("ok")])), answers(Set([double, One("ok")]))


def rebuilt(module, name, message):
    return backend.exception_to_python({"exc_module": module, "exc_type": name, "exc_message": message})


see(
    lambda: One(None),
    lambda: [
        (r.state, r.result, r.traceback, r.ready(), r.failed(), r.exists()) for r in map(One, EVERY_STATE)
    ],
    lambda: [{**backend.get_task_meta(each), "date_done": None} for each in [*EVERY_STATE, "root"]],
    lambda: (str(One("a")), One("a") == "a", One("a") == 1, hash(One("a")) == hash("a")),
    lambda: (One("a", parent=One("b")).as_tuple(), One("a", parent=One("b")).as_list()),
    lambda: (copy.copy(One("a", parent=One("b"))).parent, pickle.loads(pickle.dumps(One("ok"))).get()),
    lambda: One("none").get(timeout=0.01, interval=0.01),
    lambda: One("revoked").get(),
    lambda: One("ok", parent=One("bad")).get(),
    lambda: One("none", parent=Group("g", [One("bad")])).get(timeout=5),
    lambda: (One("root").collect(), One("root").iterdeps(), One("root").get_leaf(), One("root").graph),
    lambda: list(One("none").iterdeps()),
    lambda: (told(One("ok").get), told(Set([One("ok"), One("two")]).get), told(Set([One("ok")]).join)),
    lambda: (Set([One("a"), One("b")]), Group("g", [One("a")]), bool(Group("g", [])), bool(Set([]))),
    lambda: (Group("g", [One("a")], parent=One("p")).as_tuple(), Group("g", []) == "g"),
    lambda: Set([One("a")]).remove("b"),
    lambda: Set([One("ok"), One("bad")]).get(),
    lambda: (Set([One("ok"), One("bad")]).get(propagate=False), Set([]).get(), Set([]).ready()),
    lambda: (Set(list(map(One, EVERY_STATE))).completed_count(), Set([One("bad"), One("none")]).failed()),
    lambda: [answers(Group("g", [One("ok"), Group("h", [One(each)])])) for each in EVERY_STATE],
    lambda: (backend.always_retry, backend.max_retries, backend.base_sleep_between_retries_ms),
    lambda: Group("g", [One("ok"), Group("h", [One("two")])]).get(),
    lambda: (Group("g", [One("ok")]).save(), Group.restore("g"), Group("g").delete(), Group.restore("g")),
    lambda: (EagerResult("e", 1, "SUCCESS"), EagerResult("e", 1, "RETRY").get()),
    lambda: EagerResult("e", 1, "FAILURE").get(),
    lambda: (result_from_tuple([["a", [["p", None], None]], None]).parent, result_from_tuple(["a", None])),
    lambda: (rebuilt("absent", "A.B", ["m"]), rebuilt("builtins", "UnicodeDecodeError", ["m"])),
    lambda: error_of(rebuilt, "os", "getcwd", []),
    lambda: backend.prepare_exception(KeyError(object)),
)
see_better(lambda: Set([One("ok"), One("ok")]).get(), [1, 1])
see_better(lambda: isinstance(rebuilt("builtins", "SystemExit", [1]), Exception), True)
