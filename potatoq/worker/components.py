"""Parts of the worker, for a bootstep's `requires`. They are up before any of a project's steps starts."""

from potatoq.bootsteps import Step


class Timer(Step):
    """`worker.timer`."""


class Pool(Step):
    """`worker.pool`."""


class Consumer(Step):
    """`worker.consumer`."""
