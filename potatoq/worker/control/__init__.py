"""A worker's side of remote control. `control_command` and `inspect_command` add commands of your own."""

from potatoq.worker.control import orders, questions, revocations  # noqa: F401 (they fill the panel)
from potatoq.worker.control.panel import Panel, control_command, inspect_command, nok, ok
from potatoq.worker.control.serving import serve

__all__ = ["Panel", "control_command", "inspect_command", "nok", "ok", "serve"]
