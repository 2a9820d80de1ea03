"""Which cores and threads the served stages get, and how many work at a time."""

from collections import defaultdict
from dataclasses import dataclass

from partitioner.execution.bundle.manifest import Wiring, machine_of
from partitioner.execution.cores import share_cores
from partitioner.plan import joined
from partitioner.plan.machine import Machine
from partitioner.runtime.cores import available_cores
from partitioner.runtime.generation.rings import lanes_on


@dataclass(frozen=True)
class Place:
    """Only a stage on this machine has `cores`."""

    machine: Machine
    threads: int | None
    cores: list[int] | None = None


def place_stages(manifest: Wiring, streams: int | None, here: bool) -> tuple[list[Place], int]:
    """Each stage's place, and the lanes of a language model that has so many `streams`."""
    machines = [machine_of(stage) for stage in manifest["stages"]]
    if here:
        machines = [Machine() if machine.is_remote else machine for machine in machines]
    sharing: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)
    for index, machine in enumerate(machines):
        sharing[machine.machine_name, machine.resource].append(index)
    places, all_lanes = {}, 0
    for (name, resource), indices in sharing.items():
        cores = list(range(joined.find(name).cores)) if name else available_cores()
        wanted = [machines[index].threads for index in indices]
        lanes = len(indices) if streams is None else lanes_on(len(cores), len(indices), streams)
        all_lanes += lanes
        shares = share_cores([1.0] * len(indices), cores, wanted)
        for index, share, most in zip(indices, shares, wanted, strict=True):
            # Stages that take turns go to whichever cores are free.
            is_pinned = lanes == len(indices)
            threads = len(share) if is_pinned else min(len(cores) // lanes, most or len(cores))
            own = share if is_pinned and not (name or resource) else None
            places[index] = Place(machines[index], most if resource else threads, own)
    return [places[index] for index in range(len(machines))], all_lanes
