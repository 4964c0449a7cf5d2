from potatoq.cli.events import events

__all__ = ["events"]
