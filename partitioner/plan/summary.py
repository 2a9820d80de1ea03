"""What a plan costs and what crosses its splits, for the studio and for reports."""

from collections.abc import Sequence
from typing import Any

from partitioner import targets
from partitioner.graph.graph import Graph
from partitioner.plan.estimate import SHARED_MEMORY_BYTES_PER_SECOND, node_seconds
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import Link, WiredStage, links, wire


def summarise_plan(graph: Graph, plan: Plan, batch_size: int = 1) -> dict[str, Any]:
    """Times assume one core a stage, and are None while the model's shapes are unknown."""
    wired = wire(graph, plan)
    all_links = links(wired, [port.tensor for port in graph.outputs])
    stages = [_stage(graph, stage, batch_size) for stage in wired]
    seconds = [stage["seconds"] for stage in stages]
    sized = not graph.shapes_needed and not graph.blockers
    for stage in stages:
        stage["time_ms"] = stage.pop("seconds") * 1e3
        if not sized:
            stage["time_ms"] = None
    return {
        "basis": "estimated",
        "stages": stages,
        "splits": [_split(graph, all_links, after) for after in range(len(wired) - 1)],
        "throughput": (graph.fixed_batch or batch_size) / max(seconds) if sized else None,
        "latency_ms": sum(seconds) * 1e3 if sized else None,
    }


def _stage(graph: Graph, stage: WiredStage, batch_size: int) -> dict[str, Any]:
    target = targets.get(stage.target)
    nodes = [graph.by_id[key] for key in stage.nodes]
    weights = {weight.id: weight for node in nodes for weight in node.weights}.values()
    moved = sum(graph.tensors[tensor].nbytes for tensor in (*stage.inputs, *stage.outputs))
    calls = batch_size if graph.fixed_batch is None else 1
    compute = sum(node_seconds(graph, n, target, batch_size) for n in nodes if not n.is_input)
    return {
        "target": stage.target,
        "node_count": len(nodes),
        "params": sum(weight.count for weight in weights),
        "weight_bytes": sum(weight.nbytes for weight in weights),
        "flops": sum(node.flops for node in nodes),
        "seconds": target.speed.call_seconds
        + compute
        + moved * calls / SHARED_MEMORY_BYTES_PER_SECOND,
        "obstacles": [
            {"reason": reason, "nodes": blocked}
            for reason, blocked in target.obstacles(graph, stage.nodes).items()
        ],
    }


def _split(graph: Graph, all_links: Sequence[Link], after: int) -> dict[str, Any]:
    crossing: dict[str, dict[str, Any]] = {}
    for link in all_links:
        if link.source is not None and link.sink is not None and link.source <= after < link.sink:
            for tensor in link.tensors:
                entry = {**graph.tensors[tensor].to_dict(), "source": link.source, "sinks": []}
                crossing.setdefault(tensor, entry)["sinks"].append(link.sink)
    return {
        "tensors": list(crossing.values()),
        "bytes": sum(graph.tensors[tensor].nbytes for tensor in crossing),
    }
