"""Helpers with no knowledge of apps, at the paths where Celery has them."""

from os import urandom

from potatoq.utils.functional import chunks, memoize, noop
from potatoq.utils.imports import gen_task_name, import_from_cwd, instantiate, qualname, symbol_by_name
from potatoq.utils.log import LOG_LEVELS
from potatoq.utils.nodenames import nodename, nodesplit, worker_direct
from potatoq.utils.objects import cached_property

__all__ = [
    "LOG_LEVELS",
    "cached_property",
    "chunks",
    "gen_task_name",
    "gen_unique_id",
    "get_cls_by_name",
    "get_full_cls_name",
    "import_from_cwd",
    "instantiate",
    "memoize",
    "nodename",
    "nodesplit",
    "noop",
    "uuid",
    "worker_direct",
]

_VARIANT_DIGIT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


def uuid() -> str:
    """A random version-4 UUID. Nothing is drawn ahead, so no fork or snapshot can repeat one."""
    x = urandom(16).hex()
    return f"{x[:8]}-{x[8:12]}-4{x[13:16]}-{_VARIANT_DIGIT[x[16]]}{x[17:20]}-{x[20:]}"


gen_unique_id = uuid
get_cls_by_name = symbol_by_name
get_full_cls_name = qualname
