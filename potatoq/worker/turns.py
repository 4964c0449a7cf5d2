"""Rate limits that hold for one worker, across its processes."""

from __future__ import annotations

import fcntl
import hashlib
import os
import struct
import time
from pathlib import Path

from potatoq.worker.folder import make_folder

_TIME = struct.Struct("d")


class LocalLimits:
    """The broker's `Limits`, in a file for each key."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def reserve(self, key: str, spacing: float) -> float:
        make_folder(self._folder)
        path = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.turn"
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            now = time.time()
            (last,) = _TIME.unpack(file.read() or _TIME.pack(0))
            turn: float = max(now, last + spacing)
            file.seek(0)
            file.write(_TIME.pack(turn))
        return turn - now
