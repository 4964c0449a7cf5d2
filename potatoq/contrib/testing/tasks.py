"""The task with which `start_worker` checks its worker."""

from potatoq.app import shared_task


@shared_task(name="celery.ping")
def ping() -> str:
    return "pong"
