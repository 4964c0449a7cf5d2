"""Projects import this to quieten the "received" line of the log."""

import logging

logger = logging.getLogger("celery.worker.strategy")
