from potatoq.cli.main import main
from potatoq.cli.main import potatoq as celery

__all__ = ["celery", "main"]
