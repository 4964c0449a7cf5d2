"""Celery's name for adding `autoretry_for` to a task that exists."""

from potatoq.app.retries import add_autoretry as add_autoretry_behaviour

__all__ = ["add_autoretry_behaviour"]
