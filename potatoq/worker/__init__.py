"""The worker. `controller` starts it, `engine` runs tasks, and `service` does everything else."""

from potatoq.worker.controller import WorkController, Worker

__all__ = ["WorkController", "Worker"]
