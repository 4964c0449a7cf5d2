"""Periodic entries: the one model that every way of declaring them yields."""

from potatoq.app.entries.options import Schedule

__all__ = ["Schedule"]
