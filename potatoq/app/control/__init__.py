"""`app.control`: giving orders to workers, and asking them questions."""

from potatoq.app.control.inspect import Inspect, flatten_reply
from potatoq.app.control.orders import Control

__all__ = ["Control", "Inspect", "flatten_reply"]
