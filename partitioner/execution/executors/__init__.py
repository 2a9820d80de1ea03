"""Executors start the processes of a pipeline: on this machine, or across a Ray cluster."""

import os
from collections.abc import Iterable

from partitioner.execution.executors.base import Executor
from partitioner.execution.executors.cluster import RayExecutor
from partitioner.execution.executors.local import LocalExecutor
from partitioner.progress import Progress


def cluster_address() -> str | None:
    return os.environ.get("STAGECUT_RAY_ADDRESS") or os.environ.get("RAY_ADDRESS")


def executor_for(resources: Iterable[str | None], progress: Progress) -> Executor:
    """Ray is used only where a stage names a resource."""
    return RayExecutor(cluster_address(), progress) if any(resources) else LocalExecutor(progress)
