"""Workflows: signatures, and the chains, groups and chords made of them."""

from potatoq.canvas.base import Signature, maybe_signature, signature
from potatoq.canvas.chains import _chain, chain
from potatoq.canvas.chords import _chord, chord
from potatoq.canvas.groups import group, maybe_unroll_group
from potatoq.canvas.maps import chunks, task_name_from, xmap, xstarmap
from potatoq.canvas.stamping import StampingVisitor

subtask = signature
maybe_subtask = maybe_signature

__all__ = [
    "Signature",
    "StampingVisitor",
    "_chain",
    "_chord",
    "chain",
    "chord",
    "chunks",
    "group",
    "maybe_signature",
    "maybe_subtask",
    "maybe_unroll_group",
    "signature",
    "subtask",
    "task_name_from",
    "xmap",
    "xstarmap",
]
