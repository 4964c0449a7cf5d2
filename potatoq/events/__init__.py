"""The stream of what workers and tasks do, which monitors such as Flower read."""

from potatoq.app.events import Events
from potatoq.events.dispatcher import EventDispatcher
from potatoq.events.event import Event, event_exchange, get_exchange, group_from
from potatoq.events.receiver import EventReceiver

__all__ = [
    "Event",
    "EventDispatcher",
    "EventReceiver",
    "Events",
    "event_exchange",
    "get_exchange",
    "group_from",
]
