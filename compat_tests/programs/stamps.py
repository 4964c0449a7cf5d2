"""Stamping workflows, with and without a visitor."""

from celery import Celery, chord, group
from celery.canvas import StampingVisitor
from observing import error_of, see, see_better, see_each

app = Celery("proj", broker="memory://", backend="cache+memory://")
app.conf.task_allow_error_cb_on_chord_header = True


@app.task(name="t.echo", bind=True)
def echo(self, *args):
    return self.request.stamps, sorted(self.request.stamped_headers or ())


s = echo.s


def with_links(sig):
    sig.link(s("link"))
    return sig.on_error(s("error"))


class Everywhere(StampingVisitor):
    def __init__(self):
        self.calls = []

    def note(self, hook, stamps):
        self.calls.append(hook)
        return stamps

    def on_signature(self, sig, **headers):
        return self.note(f"signature {sig.args}", {"on_signature": True})

    def on_group_start(self, group, **headers):
        return self.note("group start", {"on_group_start": True})

    def on_group_end(self, group, **headers):
        self.note("group end", None)

    def on_chain_start(self, chain, **headers):
        return self.note("chain start", {"on_chain_start": True})

    def on_chain_end(self, chain, **headers):
        self.note("chain end", None)

    def on_chord_header_start(self, sig, **headers):
        return self.note("header start", {**super().on_chord_header_start(sig, **headers), "header": True})

    def on_chord_body(self, sig, **headers):
        return self.note("body", {"on_chord_body": True})

    def on_callback(self, callback, **headers):
        return self.note("callback", {"on_callback": True})

    def on_errback(self, errback, **headers):
        return self.note("errback", {"on_errback": True})


class Gives(StampingVisitor):
    def __init__(self, stamps):
        self.stamps = stamps

    def on_signature(self, sig, **headers):
        return self.stamps and dict(self.stamps)


WORKFLOWS = [
    lambda: s(1),
    lambda: with_links(s(1)),
    lambda: s(1) | s(2),
    lambda: with_links(s(1) | s(2)),
    lambda: group(s(1), s(2)),
    lambda: group([s(1), s(2) | s(3)]),
    lambda: chord([s(1), s(2)], s(3)),
    lambda: with_links(chord([s(1)], s(3))),
    lambda: s(0) | group(s(1), s(2)) | s(3),
]


def stamped_by_hand(make):
    sig = make()
    sig.stamp(colour="red")
    return sig


def visited(make):
    sig, visitor = make(), Everywhere()
    sig.stamp(visitor, colour="red")
    return visitor.calls, sig


def stamped_twice(make):
    sig = make()
    sig.stamp(colour="red", size=1)
    sig.stamp(colour="blue")
    return sig


def appended(make):
    sig = make()
    sig.stamp(colour="red")
    sig.stamp(append_stamps=True, colour="blue")
    return sig


def seen_by_eager_tasks(make):
    sig = make()
    sig.stamp(colour="red", sizes=[1, 2])
    return sig.apply().get()


for probe in (stamped_by_hand, visited, stamped_twice, seen_by_eager_tasks):
    see_each(probe, *WORKFLOWS)
see_each(appended, *WORKFLOWS[:3], *WORKFLOWS[4:])
see_better(lambda: isinstance(group(s()).stamp(colour="red"), group), True)


def stamped(sig, *args, **kwargs):
    sig.stamp(*args, **kwargs)
    return sig.options


see(
    lambda: error_of(StampingVisitor),
    lambda: stamped(s()),
    lambda: stamped(s(), Gives(None)),
    lambda: stamped(s(), Gives({"a": 1, "b": 2, "stamped_headers": ["a"]})),
    lambda: stamped(s(), Gives({"a": 1}), a=2),
    lambda: stamped(s(), Gives({"a": 1}), True, a=2),
    lambda: stamped(s(), Gives({"a": [1]}), True, a=[2, 3]),
    lambda: stamped(s(), Gives({"a": {"x": 1}}), a={"y": 2}),
    lambda: stamped(s().set(queue="q"), a=1),
)
