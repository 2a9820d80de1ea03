"""Makes a child process Ray's driver. Ending the child then ends all that it started."""

import os
import socket
import time
from collections.abc import Callable
from typing import Any

from partitioner.errors import StagecutError, summarise
from partitioner.execution.machines.access import Access


def connect(cluster: Access) -> Any:
    """Gives Ray, which reads its settings when it is imported."""
    os.environ.update(cluster.environment, RAY_USAGE_STATS_ENABLED="0")
    import ray

    host, _, port = cluster.address.rpartition(":")
    try:
        if port.isdecimal():
            # Ray itself would try for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), 5).close()
        if not ray.is_initialized():
            ray.init(cluster.address, log_to_driver=False, logging_level="ERROR")
    except Exception as error:
        raise StagecutError(
            "cluster_unavailable",
            f"The Ray cluster at {cluster.address} cannot be used: {summarise(error, 200)}. Check "
            "that it runs, that this machine is one of its nodes, and that the token is the same.",
        ) from None
    return ray


def actor_on(ray: Any, node: str, kind: type) -> Any:
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(kind).options(num_cpus=0, scheduling_strategy=there).remote()


def clock_offset(their_time: Callable[[], float]) -> float:
    """From the quickest of a few round trips, so it is right to within half of that."""
    trips = []
    for _ in range(20):
        sent, theirs, back = time.monotonic(), their_time(), time.monotonic()
        trips.append((back - sent, (sent + back) / 2 - theirs))
    return min(trips)[1]
