"""A contender's client, in a process of its own: `client MODULE ACTION JSON-ARGUMENTS` prints the answer."""

import json
import sys
from importlib import import_module
from time import monotonic


def rate(send, step, seconds, most):
    """Tasks a second, once connected."""
    send(0, 50)
    sent, started = 0, monotonic()
    while sent < most and monotonic() - started < seconds:
        send(sent, min(sent + step, most))
        sent = min(sent + step, most)
    return sent / (monotonic() - started)


def act(module, action, arguments):
    if hasattr(module, action) and not action.startswith("send"):
        return getattr(module, action)(**arguments)
    if action == "send":
        return rate(module.send, 200, **arguments)
    bulk = getattr(module, "BULK", 1000)
    if action == "send_bulk":
        return rate(module.send_bulk, bulk, **arguments)
    for start in range(0, arguments["tasks"], bulk):
        module.send_bulk(start, min(start + bulk, arguments["tasks"]))
    return None


if __name__ == "__main__":
    _, name, action, arguments = sys.argv
    print(json.dumps(act(import_module(f"benchmarks.contenders.{name}"), action, json.loads(arguments))))
