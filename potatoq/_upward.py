"""The only imports that point up the layers. Celery's API forces each of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from potatoq.app import Celery
    from potatoq.scheduler.api import Schedules


def default_app() -> Celery:
    from potatoq.app import Celery

    return Celery("default", set_as_current=False)


def schedules_of(app: Celery) -> Schedules:
    from potatoq.scheduler.api import Schedules

    return Schedules(app)
