"""The long-running programs, at the paths where Celery has them."""
