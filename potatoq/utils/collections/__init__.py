"""Mappings with attribute access, and containers of bounded size."""

from collections import OrderedDict

from potatoq.utils.collections.bounded import BufferMap, Evictable, LimitedSet, Messagebuffer
from potatoq.utils.collections.mappings import (
    AttributeDict,
    AttributeDictMixin,
    ChainMap,
    ConfigurationView,
    DictAttribute,
    force_mapping,
    lpmerge,
)

__all__ = [
    "AttributeDict",
    "AttributeDictMixin",
    "BufferMap",
    "ChainMap",
    "ConfigurationView",
    "DictAttribute",
    "Evictable",
    "LimitedSet",
    "Messagebuffer",
    "OrderedDict",
    "force_mapping",
    "lpmerge",
]
