"""The result of a task that ran in its caller."""

from __future__ import annotations

from typing import Any

from potatoq import states
from potatoq.result.joining import assert_will_not_block
from potatoq.result.single import AsyncResult


class EagerResult(AsyncResult):
    _cache: dict[str, Any]

    def __init__(
        self, id: str, ret_value: Any, state: str, traceback: Any = None, name: str | None = None
    ) -> None:
        self.id = id
        self._cache = {
            "task_id": id,
            "result": ret_value,
            "status": state,
            "traceback": traceback,
            "name": name,
        }

    def get(  # type: ignore[override]
        self,
        timeout: float | None = None,
        propagate: bool = True,
        disable_sync_subtasks: bool = True,
        **kwargs: Any,
    ) -> Any:
        if disable_sync_subtasks:
            assert_will_not_block()
        if self.state == states.SUCCESS or self.state in states.PROPAGATE_STATES:
            return self.maybe_throw(propagate)
        return None

    wait = get  # type: ignore[assignment]

    async def aget(
        self, timeout: float | None = None, propagate: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        return self.get(timeout, propagate, disable_sync_subtasks=False)

    def throw(self, exc: Any = None, tb: Any = None) -> None:
        super().throw(exc, tb or getattr(exc, "__traceback__", None))

    def ready(self) -> bool:
        return True

    def exists(self) -> bool:
        return True

    def forget(self) -> None:
        """Nothing was stored."""

    def revoke(self, *args: Any, **kwargs: Any) -> None:
        self._cache["status"] = states.REVOKED

    @property
    def supports_native_join(self) -> bool:
        return False

    def __copy__(self) -> EagerResult:
        return type(self)(*self.__reduce_args__())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.__reduce_args__()

    def __reduce_args__(self) -> tuple[Any, ...]:
        return self.id, self.result, self.state, self.traceback, self.name
