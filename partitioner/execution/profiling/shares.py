"""From the times of segments to those of nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partitioner.execution.profiling.repeats import MOST_SEGMENTS
from partitioner.graph.columns import Floats
from partitioner.graph.graph import Graph
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE, CostModel, rough_seconds
from partitioner.plan.decoding.speed import Speed
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.plan import Plan
from partitioner.plan.request import MARGIN
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import WiredStage, wire

_MOST_OVERHEAD = 0.9


def pieces_of(graph: Graph, runtime: Runtime) -> Plan:
    units = len(graph.operations) - sum(len(group) - 1 for group in graph.state_groups)
    count = min(MOST_SEGMENTS, max(1, units // 2))
    # Even pieces time best. A language model's are whole blocks, whose repeats are timed once.
    margin = MARGIN if graph.decoder else 0
    return Plan.balanced(graph, count, runtime.name, seconds=0, margin=margin)


def expected_seconds(graph: Graph, runtime: Runtime, batch: int) -> Floats:
    """Each node's, from its FLOPs and bytes."""
    if graph.decoder:
        return Speed(graph, Weights(graph, runtime)).step(graph.steps.example)
    return rough_seconds(graph, runtime, CostModel(graph, batch).samples)


def overheads(graph: Graph, stages: Sequence[WiredStage], runtime: Runtime, batch: int) -> Floats:
    """A guess at the price of each one's call and boundary."""
    costs, ends = CostModel(graph, batch), [(*stage.inputs, *stage.outputs) for stage in stages]
    moved = np.array([sum(costs.moved_bytes(graph.tensors[key]) for key in keys) for keys in ends])
    guesses: Floats = runtime.speed.call_seconds + moved * COPY_SECONDS_PER_BYTE
    return guesses


def computing(seconds: Floats, overheads: Floats) -> Floats:
    return np.maximum(seconds - overheads, (1 - _MOST_OVERHEAD) * seconds)


def parallel_share(alone: float, threaded: float, cores: int) -> float:
    return float(np.clip((1 - threaded / alone) / (1 - 1 / cores), 0, 1)) if cores > 1 else 0.0


def share_out(
    graph: Graph, pieces: Plan, target: Runtime, batch: int, seconds: Any
) -> tuple[Any, float, float]:
    """`seconds` has the whole model first, then each segment. Returns the nodes' times, and the
    price of a call and of each byte that enters or leaves one."""
    stages = [*wire(graph, Plan.whole(graph, target.name)), *wire(graph, pieces)]
    # What the segments take beyond the whole is the price of their calls and boundaries. It falls
    # mostly on those with large tensors, whose nodes would otherwise look slow.
    guesses = overheads(graph, stages, target, batch)
    excess, expected = seconds[1:].sum() - seconds[0], guesses[1:].sum() - guesses[0]
    most = _MOST_OVERHEAD * seconds[0] / guesses[0]
    scale = float(np.clip(excess / expected, 0, most)) if expected > 0 else 0.0
    own, times = computing(seconds, scale * guesses), expected_seconds(graph, target, batch)
    for stage, measured in zip(pieces.stages, own[1:], strict=True):
        rows = graph.columns.rows(stage.nodes)
        times[rows] *= measured / times[rows].sum()
    times *= own[0] / times.sum()
    return times, scale * target.speed.call_seconds, scale * COPY_SECONDS_PER_BYTE
