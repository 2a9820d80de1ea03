"""Where a profile is measured, and how many stages fit in memory there at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.execution.benchmark.room import TENSOR_COPIES, weight_copies
from partitioner.execution.headroom import headroom
from partitioner.execution.workload import Workload
from partitioner.graph.columns import Rows
from partitioner.plan import joined
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.hosts import PROCESS_BYTES
from partitioner.plan.machine import Machine
from partitioner.plan.runtimes import Runtime
from partitioner.runtime.cores import available_cores

_TENSORFLOW_PROCESS_BYTES = 400e6


@dataclass(frozen=True)
class Place:
    """Without a `name` it is this machine. Memory is for all its processes, and for `each`."""

    name: str | None
    cores: int
    memory: float
    each: float
    # A target's limit, which is for weights and tensors.
    cap: float = np.inf

    @classmethod
    def of(cls, machine: Machine) -> "Place":
        if not machine.machine_name:
            free = headroom()
            return cls(None, len(available_cores()), free.total, free.each)
        host = joined.require_online(machine.machine_name)
        return cls(
            host.name, host.cores, host.free_memory_bytes, np.inf, machine.memory_limit or np.inf
        )

    @property
    def label(self) -> str:
        return f"the machine '{self.name}'" if self.name else "this machine"

    @property
    def pairs(self) -> bool:
        """The stages of a pipeline here compete for memory and caches. There, one is the rule."""
        return not self.name and self.cores > 1

    def room(self, runtime: Runtime, is_paired: bool = False) -> float:
        """For the stages in one process."""
        idle = _TENSORFLOW_PROCESS_BYTES if runtime.trains else PROCESS_BYTES
        return max(0, min(self.cap, min(self.memory / (1 + is_paired), self.each) - idle))


class Needs:
    """The memory that stages take while they are timed, by an estimate."""

    def __init__(self, work: Workload, runtime: Runtime, training: bool) -> None:
        graph = work.model.graph
        self.weights = CostModel(graph).held_bytes(runtime)
        costs = CostModel(graph, work.batch_size, training)
        self._held, self._working = costs.held_bytes(runtime), costs.working_bytes()
        if graph.decoder:
            self._held = np.maximum(self._held, Weights(graph, runtime).packed)
        self._copies = weight_copies(graph, runtime, training)

    def of(self, stages: Sequence[Rows | range]) -> float:
        held = self._held[np.concatenate(stages)]
        tensors = TENSOR_COPIES * sum(self._working[rows].max() for rows in stages)
        # While a matrix is packed, it is held twice.
        return float(max(self._copies * held.sum(), held.sum() + held.max()) + tensors)

    def weights_within(self, room: float) -> float:
        """About how many bytes of weights take so much."""
        return float(room * max(1, self.weights.sum()) / max(1, self.of([range(len(self._held))])))
