"""The current app's tasks, by name. OpenTelemetry looks them up here."""

from typing import Any

from potatoq._state import get_current_app
from potatoq.local import Proxy

tasks: Any = Proxy(lambda: get_current_app().tasks)
