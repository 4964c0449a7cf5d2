"""Finding a result store's class, at the path where Celery has it."""

from potatoq.backends import BACKEND_ALIASES, by_name, by_url

__all__ = ["BACKEND_ALIASES", "by_name", "by_url"]
