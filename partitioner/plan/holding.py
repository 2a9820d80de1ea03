"""The weights and tensors that a stage holds on any device. Memory limits are for these."""

from collections.abc import Iterable

import numpy as np

from partitioner.graph.columns import Floats, Rows
from partitioner.plan.costs import CostModel
from partitioner.plan.runtimes import Runtime


def tensor_width(runtime: Runtime) -> float:
    """Of its tensors against float32, where it converts them all."""
    if runtime.precision == "int8" and not runtime.node_calibrates:
        return 1 / 4
    return 1 / 2 if runtime.emulated and runtime.precision == "float16" else 1


def tensor_sizes(costs: CostModel, width: float) -> Floats:
    return costs.samples * costs.graph.lifetimes.sized(width)


def working_bytes(costs: CostModel, runtimes: Iterable[Runtime]) -> Floats:
    """For each node, the most that a stage's tensors take while it runs, wherever the cuts are.

    In training, the tensors that wait are among the held ones.
    """
    if costs.training:
        return costs.working_bytes()
    return costs.samples * costs.graph.lifetimes.in_whole(max(map(tensor_width, runtimes)))


def bytes_alone(costs: CostModel, runtime: Runtime) -> Floats:
    """The weights and tensors of each node as a stage of its own."""
    own = costs.working_bytes()
    return (costs.held_bytes(runtime) + np.minimum(own, working_bytes(costs, [runtime]))).round()


def held_bytes(costs: CostModel, rows: Rows, runtime: Runtime, weights: int) -> tuple[int, int]:
    """A stage's weights, which take so many bytes in its file, and its tensors at their most."""
    most = working_bytes(costs, [runtime])[rows].max()
    if costs.training:
        return round(costs.held_bytes(runtime)[rows].sum()), round(most)
    # Those that pass the stage by are not in it.
    own = costs.graph.lifetimes.alive(rows, tensor_sizes(costs, tensor_width(runtime))).max()
    return weights, round(min(own, most))
