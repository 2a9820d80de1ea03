"""The memory of a stage's process: its weights and tensors, and the runtime around them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.columns import Floats, Rows
from partitioner.plan import peaks
from partitioner.plan.appetites import Appetite, appetite_of
from partitioner.plan.costs import CostModel
from partitioner.plan.holding import tensor_sizes, tensor_width
from partitioner.plan.machine import Machine
from partitioner.plan.runtimes import Runtime
from partitioner.plan.target import CustomTarget
from partitioner.plan.wiring import Link, WiredStage

_MOST_IN_FLIGHT = 48
# Tensors alive together: the one that a node reads, and the one that it makes.
_IN_A_CHAIN = 2


class StageMemory(TypedDict):
    """The first three add up to `process_bytes`, the peak of the stage's process. Of that,
    `above_idle_bytes` come after the runtime is imported.

    An accelerator has no `runtime_bytes`, and the process is then its emulator's. A process
    `is_measured` if a benchmark has run just this stage before.
    """

    weight_bytes: int
    tensor_bytes: int
    runtime_bytes: int
    above_idle_bytes: int
    process_bytes: int
    is_measured: bool


@dataclass(frozen=True)
class Footprint:
    weights: float
    tensors: float
    above_idle: float
    idle: float
    is_emulated: bool = False
    is_measured: bool = False

    def report(self) -> StageMemory:
        weights, tensors = round(self.weights), round(self.tensors)
        above_idle = max(round(self.above_idle), weights + tensors)
        process = round(self.idle) + above_idle
        return {
            "weight_bytes": weights,
            "tensor_bytes": tensors,
            "runtime_bytes": 0 if self.is_emulated else process - weights - tensors,
            "above_idle_bytes": above_idle,
            "process_bytes": process,
            "is_measured": self.is_measured,
        }


def in_flight(machines: Sequence[Machine], delay: float, period: float) -> int:
    """A batch for each stage and each way of its link, one waiting, and those in between."""
    linked = sum(bool(machine.is_remote or machine.bandwidth_mbps) for machine in machines)
    between = min(_MOST_IN_FLIGHT, math.ceil(2 * delay / period))
    return len(machines) + 2 * linked + 1 + between


class Footprints:
    """Of the stages of one pipeline in inference, with a `window` of batches in flight."""

    def __init__(self, costs: CostModel, links: Sequence[Link], window: int) -> None:
        self._costs, self._graph, self._links, self._window = costs, costs.graph, links, window

    def of(
        self, stage: WiredStage, rows: Rows, runtime: Runtime, weights: int, tensors: int
    ) -> Footprint:
        target = CustomTarget.of(runtime.name, stage.machine)
        if measured := peaks.find(self._costs, target, rows, self._window):
            return Footprint(weights, tensors, *measured, runtime.emulated, is_measured=True)
        appetite, insides = appetite_of(runtime, self._graph), self._graph.insides
        stored = self._costs.held_bytes(runtime)[rows]
        stored *= weights / max(1, stored.sum())  # one that several nodes read is held once
        # A table is read where it lies.
        tables = stored[insides.is_lookup[rows]].sum()
        packed, layers = stored.sum() - tables, insides.size[rows].sum()
        products = appetite.per_product * insides.multiplies[rows].sum()
        running = (
            appetite.for_layers(layers)
            + products
            + tables
            + (appetite.kept + appetite.mapped) * packed
        )
        running += self._tensors(stage, rows, runtime, appetite) + self._slots(stage)
        peak = max(
            running, self._loading(rows, stored, appetite) + products + appetite.per_layer * layers
        )
        return Footprint(weights, tensors, float(peak), appetite.idle, runtime.emulated)

    def _loading(self, rows: Rows, stored: Floats, appetite: Appetite) -> float:
        insides = self._graph.insides
        largest = np.minimum(stored, insides.largest_weight[rows])
        on_top = max(
            appetite.kernels * stored[insides.convolves[rows]].sum(),
            appetite.largest * largest[~insides.is_lookup[rows]].max(initial=0),
            appetite.largest_kernel * largest[insides.convolves[rows]].max(initial=0),
        )
        return float(appetite.to_load + appetite.loaded * stored.sum() + on_top)

    def _tensors(
        self, stage: WiredStage, rows: Rows, runtime: Runtime, appetite: Appetite
    ) -> float:
        costs, lifetimes, insides = self._costs, self._graph.lifetimes, self._graph.insides
        convolves = insides.convolves[rows].any()
        width = 1 / 4 if runtime.node_calibrates and convolves else tensor_width(runtime)
        sizes = tensor_sizes(costs, width)
        sizes[[lifetimes.number[key] for key in (*stage.inputs, *stage.outputs)]] = 0
        given, made = (
            costs.samples * sum(self._graph.tensors[key].nbytes for key in side)
            for side in (stage.inputs, stage.outputs)
        )
        scratch = costs.samples * width * insides.scratch_bytes[rows].max()
        inside = self._arena(rows, sizes, appetite) + appetite.scratch * scratch
        if appetite.loops_by_sample and insides.loops[rows].any():
            inside /= costs.samples
        reshaped = self._largest_reshaped(rows, sizes)
        inside += appetite.reshaped * reshaped
        if (insides.multiplies[rows] & ~insides.convolves[rows]).any():
            inside = max(inside + appetite.input_layouts * reshaped, appetite.input_layouts * given)
        inside = max(inside, appetite.output_layouts * width * made)
        if appetite.windows and convolves:
            inside += appetite.windows * lifetimes.alive(rows).max()
        return float(inside + appetite.inputs * given + appetite.outputs * made)

    def _arena(self, rows: Rows, sizes: Floats, appetite: Appetite) -> float:
        lifetimes, copies = self._graph.lifetimes, appetite.arena
        if appetite.chain_arena and lifetimes.alive(rows, np.sign(sizes)).max() <= _IN_A_CHAIN:
            copies = appetite.chain_arena
        return float(copies * lifetimes.alive(rows, sizes).max())

    def _largest_reshaped(self, rows: Rows, sizes: Floats) -> float:
        graph = self._graph
        made = (graph.operations[row].outputs[0] for row in rows[graph.insides.reshapes[rows]])
        return float(max((sizes[graph.lifetimes.number[tensor.id]] for tensor in made), default=0))

    def _slots(self, stage: WiredStage) -> int:
        """Each of its channels has a place for every batch in flight."""
        own = (link for link in self._links if stage.index in (link.source, link.sink))
        tensors = (self._graph.tensors[key] for link in own for key in link.tensors)
        return self._window * sum(map(self._costs.moved_bytes, tensors))
