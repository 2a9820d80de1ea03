"""Ray's driver: places the stages, ships their files, and relays their events."""

import os
import re
import time
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, summarise
from partitioner.execution.executors.agent import Agent
from partitioner.execution.executors.bridge import BRIDGE_NAME, Address
from partitioner.execution.executors.cluster import Parcel
from partitioner.execution.machines.access import Access
from partitioner.execution.machines.certificates import self_signed
from partitioner.execution.machines.clusters import machine_named, not_offered
from partitioner.execution.machines.connection import actor_on, clock_offset, connect
from partitioner.progress import Progress
from partitioner.wording import name_some

_CHUNK_BYTES = 8 * 1024**2
_START_SECONDS = 120
_POLL_SECONDS = 0.05


def run_on_cluster(progress: Progress, cluster: Access, parcels: Sequence[Parcel]) -> list[Any]:
    progress.update(0, "Placing the stages on the cluster")
    ray = connect(cluster)
    home = ray.get_runtime_context().get_node_id()
    resources = sorted({parcel.resource for parcel in parcels if parcel.resource})
    node_of = {None: home, **_reserve(ray, resources, progress)}
    places = [node_of[parcel.resource] for parcel in parcels]
    nodes = {key: _Node(ray, key) for key in dict.fromkeys(places)}
    for parcel, key in zip(parcels, places, strict=True):
        nodes[key].parcels.append(parcel)
    away = [node for key, node in nodes.items() if key != home]
    identity = self_signed([BRIDGE_NAME])
    readers: dict[int, Address] = {}
    for node in nodes.values():
        is_home = node not in away
        listening = node.ask("listen", node.address, identity, is_home)
        for parcel in node.parcels:
            readers |= {end.channel: listening for end in parcel.ends if not end.sends}
    for node in away:
        for path in {file for parcel in node.parcels for file in parcel.files}:
            progress.update(0, f"Sending files to {node.label}")
            node.ship(path, progress)
    spread = {parcel.group for node in away for parcel in node.parcels}
    for node in nodes.values():
        offset = clock_offset(partial(node.ask, "now")) if node in away else 0.0
        node.ask("start", node.parcels, readers, spread, offset)
    results = _follow(nodes, progress)
    found = [(nodes[key].name or nodes[key].address, results[key].pop(0)) for key in places]
    return [
        {**result, "machine": where} if isinstance(result, dict) else result
        for where, result in found
    ]


def _reserve(ray: Any, resources: list[str], progress: Progress) -> dict[str | None, str]:
    """One unit of each resource, all or none. Gives the node of each."""
    offered = ray.cluster_resources()
    if missing := [name for name in resources if offered.get(name, 0) < 1]:
        raise not_offered(missing[0])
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
        self._agent = actor_on(ray, key, Agent)

    @cached_property
    def name(self) -> str | None:
        """As a joined machine."""
        return next(filter(None, (machine_named(parcel.resource) for parcel in self.parcels)), None)

    @property
    def label(self) -> str:
        return f"the machine '{self.name}'" if self.name else f"the node {self.address}"

    def ask(self, method: str, *arguments: Any, seconds: float = _START_SECONDS) -> Any:
        faults = self._ray.exceptions
        try:
            return self._ray.get(getattr(self._agent, method).remote(*arguments), timeout=seconds)
        except faults.RayError as error:
            raise self._failure(error, isinstance(error, faults.RayTaskError)) from None

    def _failure(self, error: Any, is_alive: bool) -> StagecutError:
        subject, data = "T" + self.label[1:], {"trace": str(error)}
        labels = ", ".join(parcel.label for parcel in self.parcels)
        if lacking := re.search(r"No module named '([\w.]+)'", str(error)):
            again = "run its join line again" if self.name else "start Ray there again"
            return StagecutError(
                "unsupported_on_target",
                f"{subject} needs all of Stagecut for this job ({labels}), and has no module "
                f"'{lacking[1]}'. Install this version of stagecut[cluster] there and {again}, or "
                "choose another target.",
                data,
            )
        if is_alive:
            return StagecutError(
                "process_failed",
                f"{subject} failed: {summarise(error.cause)}. Check its disk, and that it has this "
                "version of Stagecut.",
            )
        detail = f"{subject} was lost ({labels}). Bring it back, then run or resume the job."
        return StagecutError("node_lost", detail, data)

    def ship(self, path: Path, progress: Progress) -> None:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                self.ask("append", str(path.absolute()), chunk)
                progress.check()


def _follow(nodes: dict[str, _Node], progress: Progress) -> dict[str, list[Any]]:
    results: dict[str, list[Any]] = {}
    bystander: tuple[float, StagecutError] | None = None
    # Without a word from the other side for this long, each side gives the other up.
    silence = float(os.environ.get("STAGECUT_RAY_SILENCE_SECONDS") or 15)
    while len(results) < len(nodes):
        for key, node in nodes.items():
            for kind, data in node.ask("poll", 2 * silence, seconds=silence):
                if kind == "results":
                    results[key] = data
                elif kind == "error" and data["code"] == "neighbour_lost":
                    results[key] = []
                    bystander = bystander or (time.monotonic(), StagecutError(**data))
                elif kind == "error":
                    raise StagecutError(**data)
                else:
                    progress.emit(kind, data)
        # A process that lost a neighbour is seldom the cause, so the cause gets time to show.
        if bystander and time.monotonic() > bystander[0] + silence + 2:
            break
        time.sleep(_POLL_SECONDS)
    if bystander:
        raise bystander[1]
    return results
