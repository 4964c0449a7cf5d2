"""Tasks that can be asked to stop. The request is a state in the result store, which the task looks for."""

from __future__ import annotations

from typing import Any

from potatoq.app.task import Task
from potatoq.result import AsyncResult

__all__ = ["ABORTED", "AbortableAsyncResult", "AbortableTask"]

ABORTED = "ABORTED"


class AbortableAsyncResult(AsyncResult):
    def is_aborted(self) -> bool:
        return bool(self.state == ABORTED)

    def abort(self) -> Any:
        """Ask the task to stop. It does so only if it checks `is_aborted`."""
        return self.backend.store_result(self.id, None, ABORTED)


class AbortableTask(Task):
    def AsyncResult(self, task_id: str, **kwargs: Any) -> AbortableAsyncResult:
        return AbortableAsyncResult(task_id, backend=self.backend, app=self.app, **kwargs)

    def is_aborted(self, **kwargs: Any) -> bool:
        """Each call reads the result store."""
        result = self.AsyncResult(kwargs.get("task_id", self.request.id))
        return isinstance(result, AbortableAsyncResult) and result.is_aborted()
