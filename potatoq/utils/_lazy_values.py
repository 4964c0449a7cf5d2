"""The members of `potatoq.utils.functional` that need kombu."""

from typing import TYPE_CHECKING, Any

from kombu.utils.functional import LRUCache, dictfilter, lazy, maybe_evaluate

__all__ = ["LRUCache", "dictfilter", "lazy", "maybe_evaluate", "mlazy"]

if TYPE_CHECKING:

    class _Lazy:
        def evaluate(self) -> Any: ...
else:
    _Lazy = lazy


class mlazy(_Lazy):
    """A lazy value that is computed once."""

    evaluated = False

    def evaluate(self) -> Any:
        if not self.evaluated:
            self._value = super().evaluate()
            self.evaluated = True
        return self._value
