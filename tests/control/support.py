import threading
from contextlib import contextmanager

from click.testing import CliRunner

from potatoq.cli.common import Invocation
from potatoq.cli.main import COMMANDS
from potatoq.utils.imports import symbol_by_name
from tests.support.waiting import wait_until

TASKS = """
from potatoq.worker.control import control_command, inspect_command

@app.task(name="add", shared=False)
def add(a, b):
    record("add", a + b)
    return a + b

@app.task(name="nap", shared=False, rate_limit="1000/s")
def nap(seconds):
    record("nap", os.getpid())
    time.sleep(seconds)

@app.task(name="boom", shared=False)
def boom():
    raise ValueError("boom")

@app.task(name="flaky", shared=False, bind=True)
def flaky(self):
    if not self.request.retries:
        raise self.retry(exc=KeyError("k"), countdown=0)
    self.send_event("task-progress", percent=50)

@control_command(args=[("n", int)], signature="[N=1]", alias="more")
def increase_prefetch(state, n=1):
    '''Raise the prefetch count.

    More words.'''
    return {"ok": state.consumer.qos.increment_eventually(n)}

@inspect_command()
def who(state):
    return {"name": state.hostname, "app": state.app.main}

@inspect_command()
def unencodable(state):
    return object()
"""

PATIENT = {"timeout": 30, "limit": 1}


def ask(app, **options):
    return app.control.inspect(**PATIENT | options)


def order(app, name, *args, **kwargs):
    """The one worker's reply."""
    (reply,) = getattr(app.control, name)(*args, reply=True, **PATIENT, **kwargs)
    (value,) = reply.values()
    return value


def command(app, name, *words, quiet=False, input=None):
    """Run a subcommand in this process."""
    invocation = Invocation(None, app, quiet, False)
    found = symbol_by_name(COMMANDS[name][0])
    return CliRunner().invoke(found, words, obj=invocation, input=input, catch_exceptions=False)


@contextmanager
def capturing(app, **options):
    """The events sent during the block, as they arrive."""
    events, ready = [], threading.Event()
    receiver = app.events.Receiver(app.connection(), handlers={"*": events.append}, **options)
    receiver.on_consume_ready = lambda *args, **kwargs: ready.set()
    thread = threading.Thread(target=receiver.capture, daemon=True)
    thread.start()
    wait_until(ready.is_set)
    try:
        yield events
    finally:
        receiver.should_stop = True
        thread.join()


def event_of(events, kind, **fields):
    wanted = {"type": kind, **fields}.items()
    return wait_until(
        lambda: next((e for e in list(events) if wanted <= e.items()), None), explain=events.__repr__
    )
