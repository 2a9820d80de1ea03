"""Some operators of a TensorFlow graph, as a frozen GraphDef of their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.tfgraph import protos
from partitioner.graph.graph import Tensor
from partitioner.runtime.engines.tensorflow import call_graph, port_name


@dataclass(frozen=True)
class GraphPiece(TensorFlowPiece):
    graph_def: Any
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    def save(self, stem: Path) -> Path:
        path = stem.with_suffix(".pb")
        path.write_bytes(self.graph_def.SerializeToString())
        return path

    def __call__(self, *inputs: Any) -> list[Any]:
        return call_graph(self.graph_def, inputs, len(self.outputs))

    @property
    def saved_ports(self) -> dict[str, list[str]]:
        return {
            "inputs": [port_name("input", index) for index in range(len(self.inputs))],
            "outputs": [port_name("output", index) for index in range(len(self.outputs))],
        }


def make_piece(
    origin: Any, nodes: list[Any], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> GraphPiece:
    """A control edge crosses as a scalar that exists once its source has run."""
    graph_def = protos.assemble(nodes, origin)
    fed = {}
    for index, tensor in enumerate(inputs):
        name = port_name("input", index)
        fed[tensor.id] = f"^{name}/arrived" if tensor.kind == "control" else name
    for node in graph_def.node:
        node.input[:] = [fed.get(protos.tensor_id(ref), ref) for ref in node.input]
    for index, tensor in enumerate(inputs):
        name = port_name("input", index)
        graph_def.node.append(protos.placeholder(name, tensor.dtype, tensor.shape))
        if tensor.kind == "control":
            graph_def.node.append(protos.identity(f"{name}/arrived", name, tensor.dtype))
    for index, tensor in enumerate(outputs):
        name = port_name("output", index)
        graph_def.node.append(
            protos.constant(name, True, [tensor.id])
            if tensor.kind == "control"
            else protos.identity(name, fed.get(tensor.id, tensor.id), tensor.dtype)
        )
    return GraphPiece(graph_def, inputs, outputs)
