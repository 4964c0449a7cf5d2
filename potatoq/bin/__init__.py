"""The command line, at the paths where Celery has it."""
