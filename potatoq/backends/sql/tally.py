"""Counting a chord's members in SQL."""

from __future__ import annotations

from typing import Any

from potatoq.backends.chords import CLAIM_SECONDS, DONE_SECONDS, Claim
from potatoq.backends.sql.statements import FOR_EVER, SQL
from potatoq.drivers.sql import Database

_LAST = 2**31 - 1


class SQLTally:
    def __init__(self, database: Database, lifetime: float | None) -> None:
        self._database = database
        self._lifetime = float(lifetime or FOR_EVER)

    def set_size(self, group_id: str, size: int) -> None:
        self._database.run(SQL["set_size"], {"chord": group_id, "size": size, "lifetime": self._lifetime})

    def grow(self, group_id: str) -> None:
        self._database.run(SQL["grow"], {"chord": group_id})

    def count(self, group_id: str, member: str, index: int | None, part: bytes) -> tuple[bool, bool]:
        place = {"chord": group_id, "member": member, "position": _LAST if index is None else index}
        return self._count({**place, "value": part, "lifetime": self._lifetime})

    def _count(self, part: dict[str, Any]) -> tuple[bool, bool]:
        with self._database.transaction() as session:
            new = len(session.run(SQL["add_part"], part))
            complete = session.run(SQL["count"], {**part, "new": new})
        return bool(new), bool(complete and complete[0][0])

    def claim(self, group_id: str, token: str) -> Claim:
        if self._database.run(SQL["claim"], {"chord": group_id, "token": token, "seconds": CLAIM_SECONDS}):
            return Claim.WON
        holder = self._database.run(SQL["holder"], {"chord": group_id})
        return Claim.DONE if holder in ([], [("done",)]) else Claim.TAKEN

    def parts(self, group_id: str) -> list[bytes]:
        return [value for (value,) in self._database.run(SQL["parts"], {"chord": group_id})]

    def finish(self, group_id: str) -> None:
        with self._database.transaction() as session:
            session.run(SQL["finish"], {"chord": group_id, "seconds": DONE_SECONDS})
            session.run(SQL["drop_parts"], {"chord": group_id})
