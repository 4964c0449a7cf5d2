import time


def wait_until(condition, timeout=30.0, explain=None):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s\n{explain() if explain else ''}"
        time.sleep(0.02)
    return value
