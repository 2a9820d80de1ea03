"""What a plan costs and what crosses its splits, for the studio and for reports."""

from collections.abc import Sequence
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.columns import Floats, Rows
from partitioner.graph.graph import Graph
from partitioner.graph.stored import ReceptiveField, SampleKind, TensorDict
from partitioner.plan import runtimes
from partitioner.plan.costs import TRAINING_CALL_SECONDS, CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.generation import Generating, GeneratingStage, GenerationEstimate
from partitioner.plan.plan import Plan
from partitioner.plan.target import CustomTarget
from partitioner.plan.wiring import Link, WiredStage, links, wire

PROFILED, UNPROFILED = "estimated from a profile", "estimated from FLOPs and bytes"
_SMAUG_BASIS = "SMAUG's documented MACs, scratchpads and tiling"


class HeavyNode(TypedDict):
    node: str
    bytes: int
    fits_alone: bool


class Obstacle(TypedDict):
    reason: str
    nodes: list[str]


class StageEstimate(TypedDict):
    target: str
    profiled: bool
    node_count: int
    params: int
    weight_bytes: int
    flops: int
    time_ms: float | None
    transfer_ms: float
    link_latency_ms: float
    memory_bytes: int
    memory_limit: int | None
    fits: bool
    heaviest: list[HeavyNode]
    obstacles: list[Obstacle]
    generation: NotRequired[GeneratingStage]


class CrossingTensor(TensorDict):
    """Stages are counted from 0."""

    source: int
    sinks: list[int]


class SplitEstimate(TypedDict):
    tensors: list[CrossingTensor]
    bytes: int
    # Absent from results of version 0.1.0.
    receptive_field: NotRequired[ReceptiveField | None]


class Estimate(TypedDict):
    """With `generation`, `throughput` is in tokens a second over all streams, and times are for
    one token of one stream."""

    basis: str
    # Absent from results of version 0.1.0.
    sample_kind: NotRequired[SampleKind]
    batch_size: int
    stages: list[StageEstimate]
    splits: list[SplitEstimate]
    throughput: float | None
    latency_ms: float | None
    bubble: float | None
    generation: NotRequired[GenerationEstimate]


def summarise_plan(
    graph: Graph,
    plan: Plan,
    batch_size: int = 1,
    training: bool = False,
    micro_batches: int = 1,
    threads: Sequence[int] | None = None,
    usage: Usage | None = None,
) -> Estimate:
    """Each stage is taken to have cores of its own. Times are None while shapes are unknown.

    A language model generates. Without a `usage`, each sample of the batch is a conversation.
    """
    costs, wired = CostModel(graph, batch_size, training), wire(graph, plan)
    halved = set() if training else {tensor for stage in wired for tensor in stage.halved}
    stages = [_stage(costs, s, halved, threads[s.index] if threads else None) for s in wired]
    times = [stage["time_ms"] or 0.0 for stage in stages]
    period = max(times)
    if training:  # the pipeline fills and drains in every step, and each micro-batch is a call
        extra = (micro_batches - 1) * TRAINING_CALL_SECONDS * 1e3
        period = (sum(times) + (micro_batches - 1) * max(times)) / micro_batches
        period += extra * (len(times) + micro_batches - 1) / micro_batches
    sized = not graph.shapes_needed and not graph.blockers
    latency = sum(times) + sum(stage["link_latency_ms"] for stage in stages)
    all_links = links(wired, [port.tensor for port in graph.outputs])
    estimate: Estimate = {
        "basis": _basis(stages),
        "sample_kind": graph.sample_kind,
        "batch_size": costs.batch_size,
        "stages": stages if sized else [{**stage, "time_ms": None} for stage in stages],
        "splits": [_split(graph, all_links, halved, after) for after in range(len(wired) - 1)],
        "throughput": costs.batch_size * 1e3 / period if sized else None,
        "latency_ms": latency if sized else None,
        "bubble": 1 - sum(times) / len(times) / period if sized else None,
    }
    if sized and graph.decoder and not training:
        usage = usage or Usage.of(graph, streams=batch_size)
        _add_generation(estimate, costs, wired, usage, threads)
    return estimate


def _add_generation(
    estimate: Estimate,
    costs: CostModel,
    wired: Sequence[WiredStage],
    usage: Usage,
    threads: Sequence[int] | None,
) -> None:
    generating, figures = Generating(costs, wired, usage), []
    for stage, entry in zip(wired, estimate["stages"], strict=True):
        target = CustomTarget.of(entry["target"], stage.machine)
        own = generating.stage(stage.index, target, threads[stage.index] if threads else None)
        fits = own.memory_bytes <= (target.memory_limit or own.memory_bytes)
        entry["time_ms"], entry["transfer_ms"] = own.token * 1e3, own.moving * 1e3
        entry["memory_bytes"], entry["fits"] = own.memory_bytes, fits
        entry["heaviest"] = []  # its blocks are alike, and no single node is to blame
        entry["generation"] = own.report
        figures.append(own)
    generation, estimate["throughput"], estimate["bubble"] = generating.overall(figures)
    estimate["generation"] = generation
    estimate["latency_ms"] = 1e3 / generation["tokens_per_second"]


def _basis(stages: list[StageEstimate]) -> str:
    modelled = [stage for stage in stages if runtimes.get(stage["target"]).node_seconds]
    others = [stage for stage in stages if stage not in modelled]
    basis = PROFILED if all(stage["profiled"] for stage in others) else UNPROFILED
    if not modelled:
        return basis
    return f"{basis}, and from {_SMAUG_BASIS}" if others else f"estimated from {_SMAUG_BASIS}"


def _stage(
    costs: CostModel, stage: WiredStage, halved: set[str], threads: int | None
) -> StageEstimate:
    graph, columns = costs.graph, costs.graph.columns
    rows = columns.rows(stage.nodes)

    def drawbacks(choice: CustomTarget) -> tuple[bool, float]:
        seconds = costs.rates(choice, threads).seconds(rows)
        return bool(choice.runtime.obstacles(graph, stage.nodes)), seconds

    choices = costs.choices(stage.target)
    target = min(choices, key=drawbacks) if len(choices) > 1 else choices[0]
    rates, obstacles = costs.rates(target, threads), target.runtime.obstacles(graph, stage.nodes)
    crossing = (*stage.inputs, *stage.outputs)
    sizes = ((key, costs.moved_bytes(graph.tensors[key])) for key in crossing)
    moved = sum(size / 2 if key in halved else size for key, size in sizes)
    weighted = [graph.operations[row] for row in rows[columns.has_weights[rows]].tolist()]
    weights = {weight.id: weight for node in weighted for weight in node.weights}.values()
    memory = costs.memory_bytes(rows, target.runtime)
    fits = memory <= (target.memory_limit or memory)
    return {
        "target": target.runtime.name,
        "profiled": rates.profiled,
        "node_count": len(stage.nodes),
        "params": sum(weight.count for weight in weights),
        "weight_bytes": target.runtime.weight_bytes(graph, weighted),
        "flops": int(columns.flops[rows].sum()),
        "time_ms": (rates.seconds(rows) + moved * rates.per_byte) * 1e3,
        "transfer_ms": moved * rates.per_byte * 1e3,
        "link_latency_ms": rates.latency * 1e3,
        "memory_bytes": memory,
        "memory_limit": target.memory_limit,
        "fits": fits,
        "heaviest": [] if fits else _heaviest(costs, rows, target),
        "obstacles": [{"reason": reason, "nodes": found} for reason, found in obstacles.items()],
    }


def _heaviest(costs: CostModel, rows: Rows, target: CustomTarget) -> list[HeavyNode]:
    """The few nodes that take most of the memory, and whether each would fit on its own."""
    ids, sizes = costs.graph.columns.ids, costs.bytes_alone(target.runtime)
    heaviest = rows[np.argsort(-sizes[rows], kind="stable")[:3]]
    return [
        {"node": key, "bytes": size, "fits_alone": size <= (target.memory_limit or 0)}
        for key, size in zip(ids[heaviest], map(int, sizes[heaviest]), strict=True)
    ]


def node_times(
    graph: Graph, plan: Plan, batch_size: int, training: bool, usage: Usage | None = None
) -> dict[str, float]:
    """Each node's estimated milliseconds on its stage's target."""
    costs, wired = CostModel(graph, batch_size, training), wire(graph, plan)
    times = dict.fromkeys(graph.by_id, 0.0)
    generates = graph.decoder and not training
    generating = Generating(costs, wired, usage or Usage.of(graph)) if generates else None

    def seconds(target: CustomTarget) -> Floats:
        return generating.node_seconds(target) if generating else costs.rates(target).nodes

    for stage in wired:
        rows = graph.columns.rows(stage.nodes)
        options = (seconds(choice)[rows] for choice in costs.choices(stage.target))
        fastest = 1e3 * min(options, key=np.sum)
        times.update(zip(graph.columns.ids[rows], fastest.tolist(), strict=True))
    return times


def _split(graph: Graph, all_links: Sequence[Link], halved: set[str], after: int) -> SplitEstimate:
    crossing: dict[str, CrossingTensor] = {}
    for link in all_links:
        if link.source is not None and link.sink is not None and link.source <= after < link.sink:
            for tensor in link.tensors:
                described = graph.tensors[tensor].to_dict()
                entry: CrossingTensor = {**described, "source": link.source, "sinks": []}
                crossing.setdefault(tensor, entry)["sinks"].append(link.sink)
    producers = (graph.producers[key].id for key in crossing if graph.tensors[key].kind == "value")
    return {
        "tensors": list(crossing.values()),
        "bytes": sum(graph.tensors[key].nbytes // (2 if key in halved else 1) for key in crossing),
        "receptive_field": graph.receptive_fields.covering(producers),
    }
