"""Executors start the processes of a pipeline: on this machine, or across a Ray cluster."""

from collections.abc import Iterable

from partitioner.execution.executors.base import Executor
from partitioner.execution.executors.cluster import RayExecutor
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.machines.clusters import cluster_address, cluster_of
from partitioner.plan.machine import Machine
from partitioner.progress import Progress

__all__ = ["cluster_address", "executor_for"]


def executor_for(machines: Iterable[Machine], progress: Progress) -> Executor:
    """Ray is used only where a stage names a joined machine or a resource."""
    clusters = [cluster_of(machine) for machine in machines if machine.is_remote]
    return RayExecutor(clusters[0], progress) if clusters else LocalExecutor(progress)
