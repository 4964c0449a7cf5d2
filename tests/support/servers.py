import os
import socket

import pytest


def missing_server(what):
    """Skip on a developer's machine, but never let CI pass without the server."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
