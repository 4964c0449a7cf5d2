"""What a task returned or raised, and how far it has got."""

from potatoq.backends.references import ResultBase, result_from_tuple
from potatoq.result.eager import EagerResult
from potatoq.result.groups import GroupResult
from potatoq.result.joining import allow_join_result, assert_will_not_block, denied_join_result
from potatoq.result.sets import ResultSet
from potatoq.result.single import AsyncResult

__all__ = [
    "AsyncResult",
    "EagerResult",
    "GroupResult",
    "ResultBase",
    "ResultSet",
    "allow_join_result",
    "assert_will_not_block",
    "denied_join_result",
    "result_from_tuple",
]
