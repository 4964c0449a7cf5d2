from __future__ import annotations

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from potatoq.compat.alias import CELERY_VERSION


class CeleryDistribution(Distribution):
    """The release of Celery whose API potatoq has."""

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return (
            f"Metadata-Version: 2.1\nName: celery\nVersion: {CELERY_VERSION}\nSummary: Provided by potatoq\n"
        )

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path
