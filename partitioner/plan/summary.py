"""What a plan costs and what crosses its splits, for the studio and for reports."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.columns import Floats, Rows
from partitioner.graph.graph import Graph
from partitioner.graph.stored import ReceptiveField, SampleKind, TensorDict
from partitioner.plan import runtimes
from partitioner.plan.appetites import appetite_of
from partitioner.plan.costs import Codings, CostModel, micro_batch_seconds
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.footprint import Footprints, StageMemory, in_flight
from partitioner.plan.generation import Generating, GeneratingStage, GenerationEstimate
from partitioner.plan.holding import bytes_alone, held_bytes
from partitioner.plan.hosts import Load
from partitioner.plan.machine import Machine
from partitioner.plan.plan import Plan
from partitioner.plan.sending import coding_seconds, sent_share
from partitioner.plan.target import CustomTarget
from partitioner.plan.traffic import Traffic, estimate_traffic
from partitioner.plan.wiring import Link, WiredStage, links, wire

PROFILED, UNPROFILED = "estimated from a profile", "estimated from FLOPs and bytes"
CORRECTED = ", and corrected by a benchmark"
DISTURBED = " (the profile is from a busy machine, and cannot be trusted)"
_SMAUG_BASIS = "SMAUG's documented MACs, scratchpads and tiling"


class HeavyNode(TypedDict):
    node: str
    bytes: int
    fits_alone: bool


class Obstacle(TypedDict):
    reason: str
    nodes: list[str]


class StageEstimate(TypedDict):
    """A batch spends `time_ms` there, `transfer_ms` included. Receiving, computing and sending
    overlap, so the stage can take a batch every `period_ms`.

    `memory_bytes` are its weights and tensors, which a memory limit is for. Its times are
    `corrected` where a finished benchmark has shown how far off they were.
    """

    target: str
    profiled: bool
    corrected: NotRequired[bool]
    node_count: int
    params: int
    weight_bytes: int
    flops: int
    time_ms: float | None
    # Absent from results of version 0.1.0.
    period_ms: NotRequired[float | None]
    transfer_ms: float
    link_latency_ms: float
    memory_bytes: int
    # Absent in training.
    memory: NotRequired[StageMemory]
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
    traffic: NotRequired[Traffic]
    # For a plan on joined machines.
    warnings: NotRequired[list[str]]


def summarise_plan(
    graph: Graph,
    plan: Plan,
    batch_size: int = 1,
    training: bool = False,
    micro_batches: int = 1,
    threads: Sequence[int] | None = None,
    usage: Usage | None = None,
) -> Estimate:
    """Stages have cores of their own, unless they share a joined machine. Times are None while
    shapes are unknown.

    A language model generates. Without a `usage`, each sample of the batch is a conversation.
    """
    costs = CostModel(graph, batch_size, training)
    usage = usage or Usage.of(graph, streams=batch_size)
    return summarise_stages(costs, wire(graph, plan), micro_batches, threads, usage)


def summarise_stages(
    costs: CostModel,
    wired: Sequence[WiredStage],
    micro_batches: int = 1,
    threads: Sequence[int] | None = None,
    usage: Usage | None = None,
) -> Estimate:
    graph, training = costs.graph, costs.training
    codings = {} if training else {k: c for stage in wired for k, c in stage.codings.items()}
    targets = [stage.target for stage in wired]
    shares = map(costs.hosts.priced, targets, costs.hosts.sharing(targets))
    cores: Sequence[int | None] = threads or [machine.threads for machine in shares]
    rows = [graph.columns.rows(stage.nodes) for stage in wired]
    priced = [_stage(costs, s, rows[s.index], codings, cores[s.index]) for s in wired]
    stages, loads = [stage for stage, _ in priced], [load for _, load in priced]
    times = [load.total * 1e3 for load in loads]
    period = costs.hosts.period(targets, loads) * 1e3
    if training:  # the pipeline fills and drains in every step, and each micro-batch is a call
        sizes = zip((stage["weight_bytes"] for stage in stages), wired, strict=True)
        each = max(micro_batch_seconds(size, stage.machine.slowdown) for size, stage in sizes)
        filling = sum(times) - period
        if micro_batches > 1:  # later stages compute their weights' gradients while it drains
            filling -= 2 / 3 * min(filling, 1e3 * sum(load.working for load in loads[1:]))
        period += filling / micro_batches + (micro_batches - 1) * each * 1e3
        period += sum(stage["link_latency_ms"] for stage in stages)
    sized = not graph.shapes_needed and not graph.blockers
    latency = sum(times) + sum(stage["link_latency_ms"] for stage in stages)
    busy = 1e3 * float(np.mean([load.period for load in loads]))
    all_links = links(wired, [port.tensor for port in graph.outputs])
    estimate: Estimate = {
        "basis": _basis(costs, wired, stages),
        "sample_kind": graph.sample_kind,
        "batch_size": costs.batch_size,
        "stages": stages,
        "splits": [
            _split(costs, all_links, codings, ends, n) for n, ends in enumerate(pairwise(targets))
        ],
        "throughput": costs.batch_size * 1e3 / period if sized else None,
        "latency_ms": latency if sized else None,
        "bubble": 1 - busy / period if sized else None,
    }
    if sized and not training:
        estimate["traffic"] = estimate_traffic(graph, wired)
    if sized and graph.decoder and not training:
        _add_generation(estimate, costs, wired, usage or Usage.of(graph), threads)
    elif not training:
        _add_processes(stages, costs, wired, rows, all_links)
    for stage in () if sized else stages:
        stage["time_ms"] = stage["period_ms"] = None
    _add_machines(estimate, costs, wired)
    return estimate


def window_of(machines: Sequence[Machine], stages: Sequence[StageEstimate]) -> int:
    """The batches that keep a pipeline full."""
    delay = sum(stage["link_latency_ms"] for stage in stages)
    return in_flight(machines, delay, max(stage["period_ms"] or 0.0 for stage in stages))


def _add_processes(
    entries: Sequence[StageEstimate],
    costs: CostModel,
    wired: Sequence[WiredStage],
    rows: Sequence[Rows],
    all_links: Sequence[Link],
) -> None:
    footprints = Footprints(costs, all_links, window_of([s.machine for s in wired], entries))
    for stage, own, entry in zip(wired, rows, entries, strict=True):
        weights, runtime = entry["weight_bytes"], runtimes.get(entry["target"])
        tensors = entry["memory_bytes"] - weights
        entry["memory"] = footprints.of(stage, own, runtime, weights, tensors).report()


def _add_machines(estimate: Estimate, costs: CostModel, wired: Sequence[WiredStage]) -> None:
    """Whether each stage fits, and what is amiss with the machines."""
    entries = estimate["stages"]
    targets = [CustomTarget.of(entries[s.index]["target"], s.machine) for s in wired]
    needs = [entry["memory_bytes"] for entry in entries]
    limits = costs.hosts.memory_limits(targets, needs, [_own_peak(costs, e) for e in entries])
    for stage, entry, target, limit in zip(wired, entries, targets, limits, strict=True):
        entry["memory_limit"] = limit
        if limit and entry["memory_bytes"] > limit:
            entry["fits"] = False
            # A language model's blocks are alike, and no single node is to blame.
            if "generation" not in entry:
                entry["heaviest"] = _heaviest(costs, stage, target)
    if any(target.machine_name for target in targets):
        estimate["warnings"] = costs.hosts.warnings(targets, [e["profiled"] for e in entries])


def _own_peak(costs: CostModel, entry: StageEstimate) -> float:
    """Without the pages of its file. A language model's needs say it all."""
    if "memory" not in entry or "generation" in entry:
        return 0
    memory, appetite = entry["memory"], appetite_of(runtimes.get(entry["target"]), costs.graph)
    return memory["process_bytes"] - appetite.mapped * memory["weight_bytes"]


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
        entry["time_ms"], entry["transfer_ms"] = own.token.total * 1e3, own.moving * 1e3
        entry["period_ms"], entry["memory_bytes"] = float(own.token.period) * 1e3, own.memory_bytes
        entry["generation"], entry["memory"] = own.report, own.memory
        figures.append(own)
    generation, estimate["throughput"], estimate["bubble"] = generating.overall(figures)
    estimate["generation"] = generation
    estimate["latency_ms"] = 1e3 / generation["tokens_per_second"]


def _basis(costs: CostModel, wired: Sequence[WiredStage], stages: list[StageEstimate]) -> str:
    modelled = [stage for stage in stages if runtimes.get(stage["target"]).node_seconds]
    others = [stage for stage in stages if stage not in modelled]
    basis = PROFILED if all(stage["profiled"] for stage in others) else UNPROFILED
    if modelled:
        basis = f"{basis}, and from {_SMAUG_BASIS}" if others else f"estimated from {_SMAUG_BASIS}"
    if any(stage["corrected"] for stage in stages):
        return basis + CORRECTED
    used = (costs.profile(CustomTarget.of(stages[s.index]["target"], s.machine)) for s in wired)
    return basis + DISTURBED if any(found and found.disturbance for found in used) else basis


def _stage(
    costs: CostModel, stage: WiredStage, rows: Rows, codings: Codings, threads: int | None
) -> tuple[StageEstimate, Load[float]]:
    graph, columns = costs.graph, costs.graph.columns

    def drawbacks(choice: CustomTarget) -> tuple[bool, float]:
        seconds = costs.rates(choice, threads).seconds(rows)
        return bool(choice.runtime.obstacles(graph, stage.nodes)), seconds

    choices = costs.choices(stage.target)
    target = min(choices, key=drawbacks) if len(choices) > 1 else choices[0]
    rates, obstacles = costs.rates(target, threads), target.runtime.obstacles(graph, stage.nodes)
    received, sent = (costs.sent_bytes(target, keys, codings) for keys in _moved(costs, stage))
    machine = costs.hosts.priced(target)
    coding = sum(
        coding_seconds(graph, key, codings[key], costs.moved_bytes(graph.tensors[key]), machine)
        for key in (*stage.inputs, *stage.outputs)
        if key in codings
    )
    load = costs.load(rates, rates.seconds(rows) + coding, received, sent)
    weighted = [graph.operations[row] for row in rows[columns.has_weights[rows]].tolist()]
    weights = {weight.id: weight for node in weighted for weight in node.weights}.values()
    stored = target.runtime.weight_bytes(graph, weighted)
    estimate: StageEstimate = {
        "target": target.runtime.name,
        "profiled": rates.profiled,
        "corrected": rates.corrected,
        "node_count": len(stage.nodes),
        "params": sum(weight.count for weight in weights),
        "weight_bytes": stored,
        "flops": int(columns.flops[rows].sum()),
        "time_ms": load.total * 1e3,
        "period_ms": float(load.period) * 1e3,
        "transfer_ms": (load.total - rates.seconds(rows)) * 1e3,
        "link_latency_ms": rates.latency * 1e3,
        "memory_bytes": sum(held_bytes(costs, rows, target.runtime, stored)),
        "memory_limit": None,
        "fits": True,
        "heaviest": [],
        "obstacles": [{"reason": reason, "nodes": found} for reason, found in obstacles.items()],
    }
    return estimate, load


def _moved(costs: CostModel, stage: WiredStage) -> tuple[Sequence[str], Sequence[str]]:
    """What it receives and sends. In training it reads its own data, and keeps its answers."""
    graph = costs.graph
    if not costs.training:
        return stage.inputs, stage.outputs
    received = [key for key in stage.inputs if not graph.producers[key].is_input]
    return received, [key for key in stage.outputs if graph.consumers[key]]


def _heaviest(costs: CostModel, stage: WiredStage, target: CustomTarget) -> list[HeavyNode]:
    """The few nodes that take most of the memory, and whether each would fit on its own."""
    ids, sizes = costs.graph.columns.ids, bytes_alone(costs, target.runtime)
    rows, limit = costs.graph.columns.rows(stage.nodes), costs.hosts.priced(target).memory_limit
    heaviest = rows[np.argsort(-sizes[rows], kind="stable")[:3]]
    return [
        {"node": key, "bytes": size, "fits_alone": size <= (limit or 0)}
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


def _split(
    costs: CostModel,
    all_links: Sequence[Link],
    codings: Codings,
    ends: Sequence[CustomTarget],
    after: int,
) -> SplitEstimate:
    graph, speeds = costs.graph, (costs.hosts.priced(end).bandwidth_mbps for end in ends)
    mbps = min(filter(None, speeds), default=None)
    crossing: dict[str, CrossingTensor] = {}
    for link in all_links:
        if link.source is not None and link.sink is not None and link.source <= after < link.sink:
            for tensor in link.tensors:
                described = graph.tensors[tensor].to_dict()
                entry: CrossingTensor = {**described, "source": link.source, "sinks": []}
                crossing.setdefault(tensor, entry)["sinks"].append(link.sink)
    producers = (graph.producers[key].id for key in crossing if graph.tensors[key].kind == "value")
    shares = {key: sent_share(graph, key, codings.get(key), mbps) for key in crossing}
    return {
        "tensors": list(crossing.values()),
        "bytes": sum(round(graph.tensors[key].nbytes * share) for key, share in shares.items()),
        "receptive_field": graph.receptive_fields.covering(producers),
    }
