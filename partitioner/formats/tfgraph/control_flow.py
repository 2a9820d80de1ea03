"""The tensors inside TensorFlow 1's loops and conditionals, which mean nothing outside them."""

from typing import Any

from partitioner.formats.tfgraph.protos import node_name, tensor_id
from partitioner.graph.order import ancestors_first


def inner_tensors(graph_def: Any) -> set[str]:
    by_name = {node.name: node for node in graph_def.node}
    if not any(node.op in ("Switch", "Enter") for node in graph_def.node):
        return set()

    def feeders(name: str) -> list[Any]:
        return [by_name[node_name(ref)] for ref in by_name[name].input if node_name(ref) in by_name]

    def forward_feeders(name: str) -> list[str]:
        return [node.name for node in feeders(name) if node.op != "NextIteration"]

    depth: dict[str, int] = {}
    for name in ancestors_first(by_name, forward_feeders):
        op, feeding = by_name[name].op, {node.op for node in feeders(name)}
        opens = op == "Enter" or (op == "Switch" and "LoopCond" not in feeding)
        closes = op == "Exit" or (op == "Merge" and "NextIteration" not in feeding)
        outer = max((depth[feeder] for feeder in forward_feeders(name)), default=0)
        depth[name] = max(0, outer + opens - closes)
    references = (reference for node in graph_def.node for reference in node.input)
    return {tensor_id(ref) for ref in references if depth.get(node_name(ref), 0) > 0}
