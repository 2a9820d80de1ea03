"""Ray's driver: places the stages, ships their files, and relays their events."""

import os
import secrets
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, summarise
from partitioner.execution.executors.agent import LEASE_SECONDS, Agent
from partitioner.execution.executors.bridge import Address
from partitioner.execution.executors.cluster import Parcel
from partitioner.progress import Progress
from partitioner.wording import name_some

_CHUNK_BYTES = 8 * 1024**2
_START_SECONDS = 120
_POLL_SECONDS = 0.05
# A process that lost a neighbour is seldom the cause, so the cause gets time to show.
_GRACE_SECONDS = LEASE_SECONDS + 2


def run_on_cluster(
    progress: Progress, address: str, settings: dict[str, str], parcels: Sequence[Parcel]
) -> list[Any]:
    os.environ.update(settings, RAY_USAGE_STATS_ENABLED="0")
    progress.update(0, "Placing the stages on the cluster")
    ray = _connect(address)
    home = ray.get_runtime_context().get_node_id()
    resources = sorted({parcel.resource for parcel in parcels if parcel.resource})
    node_of = {None: home, **_reserve(ray, resources, progress)}
    places = [node_of[parcel.resource] for parcel in parcels]
    nodes = {key: _Node(ray, key) for key in dict.fromkeys(places)}
    for parcel, key in zip(parcels, places, strict=True):
        nodes[key].parcels.append(parcel)
    away = [node for key, node in nodes.items() if key != home]
    secret = secrets.token_bytes(32)
    readers: dict[int, Address] = {}
    for node in nodes.values():
        is_home = node not in away
        listening = node.ask("listen", node.address, secret, is_home, seconds=_START_SECONDS)
        for parcel in node.parcels:
            readers |= {end.channel: listening for end in parcel.ends if not end.sends}
    for node in away:
        for path in {file for parcel in node.parcels for file in parcel.files}:
            progress.update(0, f"Sending files to {node.address}")
            node.ship(path, progress)
    spread = {parcel.group for node in away for parcel in node.parcels}
    for node in nodes.values():
        clock_offset = node.clock_offset() if node in away else 0.0
        node.ask("start", node.parcels, readers, spread, clock_offset)
    results = _follow(nodes, progress)
    found = [(nodes[key].address, results[key].pop(0)) for key in places]
    return [
        {**result, "machine": where} if isinstance(result, dict) else result
        for where, result in found
    ]


def _connect(address: str) -> Any:
    import ray

    host, _, port = address.rpartition(":")
    try:
        if port.isdecimal():
            # Ray itself would try for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), 5).close()
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except Exception as error:
        raise StagecutError(
            "cluster_unavailable",
            f"The Ray cluster at {address} cannot be used: {summarise(error, 200)}. Check that it "
            "runs, that this machine is one of its nodes, and that the token is the same.",
        ) from None
    return ray


def _reserve(ray: Any, resources: list[str], progress: Progress) -> dict[str | None, str]:
    """One unit of each resource, all or none. Gives the node of each."""
    offered = ray.cluster_resources()
    if missing := [name for name in resources if offered.get(name, 0) < 1]:
        raise StagecutError(
            "not_placed",
            f"No node of the cluster has the resource {name_some(missing)}, so no stage was "
            "started. Give it to a node with `ray start --resources`, or change the target.",
        )
    group = ray.util.placement_group([{name: 1} for name in resources], strategy="PACK")
    patience = float(os.environ.get("STAGECUT_RAY_WAIT_SECONDS") or 600)
    deadline = time.monotonic() + patience
    while not group.wait(2):
        progress.update(0, f"Waiting for the cluster to free {name_some(resources)}")
        if time.monotonic() > deadline:
            raise StagecutError(
                "not_placed",
                f"{name_some(resources)} stayed in use for {patience:g} seconds, so no stage was "
                "started. Try again later.",
            )
    placed = ray.util.placement_group_table(group)["bundles_to_node_id"]
    return {name: placed[index] for index, name in enumerate(resources)}


class _Node:
    def __init__(self, ray: Any, key: str) -> None:
        self._ray, self.parcels = ray, list[Parcel]()
        self.address = next(n["NodeManagerAddress"] for n in ray.nodes() if n["NodeID"] == key)
        there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(key, soft=False)
        self._agent = ray.remote(Agent).options(num_cpus=0, scheduling_strategy=there).remote()

    def ask(self, method: str, *arguments: Any, seconds: float = LEASE_SECONDS) -> Any:
        faults = self._ray.exceptions
        try:
            return self._ray.get(getattr(self._agent, method).remote(*arguments), timeout=seconds)
        except faults.RayTaskError as error:
            raise StagecutError(
                "process_failed",
                f"The node {self.address} failed: {summarise(error.cause)}. Check its disk, and "
                "that it has this version of Stagecut.",
            ) from None
        except faults.RayError as error:
            labels = ", ".join(parcel.label for parcel in self.parcels)
            raise StagecutError(
                "node_lost",
                f"The node {self.address} was lost ({labels}). Bring it back with Stagecut "
                "installed, then run or resume the job.",
                {"trace": str(error)},
            ) from None

    def ship(self, path: Path, progress: Progress) -> None:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                self.ask("append", str(path.absolute()), chunk, seconds=_START_SECONDS)
                progress.check()

    def clock_offset(self) -> float:
        """From the quickest of a few round trips, so it is right to within half of that."""
        trips = []
        for _ in range(20):
            sent, theirs, back = time.monotonic(), self.ask("now"), time.monotonic()
            trips.append((back - sent, (sent + back) / 2 - theirs))
        return float(min(trips)[1])


def _follow(nodes: dict[str, _Node], progress: Progress) -> dict[str, list[Any]]:
    results: dict[str, list[Any]] = {}
    bystander: tuple[float, StagecutError] | None = None
    while len(results) < len(nodes):
        for key, node in nodes.items():
            for kind, data in node.ask("poll"):
                if kind == "results":
                    results[key] = data
                elif kind == "error" and data["code"] == "neighbour_lost":
                    results[key] = []
                    bystander = bystander or (time.monotonic(), StagecutError(**data))
                elif kind == "error":
                    raise StagecutError(**data)
                else:
                    progress.emit(kind, data)
        if bystander and time.monotonic() > bystander[0] + _GRACE_SECONDS:
            break
        time.sleep(_POLL_SECONDS)
    if bystander:
        raise bystander[1]
    return results
