"""Celery's result tables."""

from __future__ import annotations

from potatoq.backends.database.session import ResultModelBase  # isort: skip (it explains a missing extra)

import sqlalchemy as sa

_Id = sa.Integer().with_variant(sa.BigInteger, "mssql")


class Task(ResultModelBase):
    __table__ = sa.Table(
        "celery_taskmeta",
        ResultModelBase.metadata,
        sa.Column("id", _Id, sa.Sequence("task_id_sequence"), primary_key=True),
        sa.Column("task_id", sa.String(155), unique=True),
        sa.Column("status", sa.String(50)),
        sa.Column("result", sa.LargeBinary),
        sa.Column("date_done", sa.DateTime, index=True),
        sa.Column("traceback", sa.Text),
        sa.Column("children", sa.LargeBinary),
        sa.Column("name", sa.String(155)),
        sa.Column("args", sa.LargeBinary),
        sa.Column("kwargs", sa.LargeBinary),
        sa.Column("worker", sa.String(155)),
        sa.Column("retries", sa.Integer),
        sa.Column("queue", sa.String(155)),
        sa.Column("stamps", sa.LargeBinary),
        sqlite_autoincrement=True,
    )


TaskExtended = Task


class TaskSet(ResultModelBase):
    __table__ = sa.Table(
        "celery_tasksetmeta",
        ResultModelBase.metadata,
        sa.Column("id", _Id, sa.Sequence("taskset_id_sequence"), primary_key=True),
        sa.Column("taskset_id", sa.String(155), unique=True),
        sa.Column("result", sa.LargeBinary),
        sa.Column("date_done", sa.DateTime, index=True),
        sqlite_autoincrement=True,
    )
