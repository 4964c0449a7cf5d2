"""The application: its settings, its tasks, and the way to its broker and result store."""

from potatoq._state import app_or_default
from potatoq.app.base import Celery
from potatoq.app.declaring import shared_task
from potatoq.app.embedded import Potatoq

__all__ = ["Celery", "Potatoq", "app_or_default", "bugreport", "shared_task"]


def bugreport(app: Celery | None = None) -> str:
    return app_or_default(app).bugreport()
