"""The TensorFlow graph format."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from partitioner.formats.base import Arrays, Source, damaged
from partitioner.formats.detect import kind_of
from partitioner.formats.operators import (
    Operator,
    OperatorGraph,
    Shapes,
    plain_flops,
    product_flops,
)
from partitioner.formats.probing import Probe
from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.attributes import attributes
from partitioner.formats.tfgraph.control_flow import inner_tensors
from partitioner.formats.tfgraph.frozen import load_frozen
from partitioner.formats.tfgraph.layout import to_channels_last
from partitioner.formats.tfgraph.loaded import Loaded
from partitioner.formats.tfgraph.piece import GraphPiece, make_piece
from partitioner.formats.tfgraph.saved_model import load_saved_model
from partitioner.formats.tfgraph.vetting import op_is_stateful
from partitioner.graph.examples import known
from partitioner.graph.graph import Graph, Shape, Tensor, Weight
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some


class GraphModel:
    reference = "the unsplit graph in a TensorFlow session"

    def __init__(self, source: Source) -> None:
        loaded = (load_frozen if kind_of(source.path) == "graph_def" else load_saved_model)(source)
        self._graph_def, self._inputs = loaded.graph_def, loaded.inputs
        self._outputs = [port.tensor for port in loaded.outputs]
        self._nodes = {node.name: node for node in self._graph_def.node}
        transposed = [] if loaded.blockers else to_channels_last(self._graph_def)
        given = {name.removesuffix(":0"): shape for name, shape in source.input_shapes.items()}
        placeholders = {port.tensor: self._placeholder(port.tensor) for port in loaded.inputs}
        probe = Probe(replace(source, input_shapes=given), loaded.inputs, placeholders)
        try:
            tensors = self._infer(probe.declared)
        except (ValueError, tf.errors.OpError) as error:
            if not loaded.blockers:
                raise damaged(source.name, "a TensorFlow graph", error) from None
            tensors = {}
        # The rewrite has added nodes.
        self._nodes = {node.name: node for node in self._graph_def.node}
        handles = {
            key for key, tensor in tensors.items() if tensor.dtype in ("resource", "variant")
        }
        self._operators = OperatorGraph(
            self._read_operators(loaded, tensors),
            loaded.inputs,
            loaded.outputs,
            {n.name: _weight(n) for n in self._graph_def.node if _holds_values(n)},
            handles | inner_tensors(self._graph_def),
        )
        visible = self._operators.visible
        for key in visible:
            control = Tensor(key, (), "bool", (), "control")
            tensors.setdefault(
                key, control if key.startswith("^") else Tensor(key, None, "unknown")
            )
        if not loaded.blockers and probe.examples.complete:
            probe.choose_examples(self.run_original)
            tensors = self._with_examples(tensors, probe, visible)
        shapes = {key: tensor.example for key, tensor in tensors.items()}
        nodes = self._operators.nodes(tensors, lambda operator: _flops(operator, shapes))
        repair = f"Transposed around channels-first ops, for CPUs, in {name_some(transposed, 3)}."
        self.graph = Graph(
            source.name,
            "tfgraph",
            nodes,
            tuple(loaded.inputs),
            tuple(loaded.outputs),
            blockers=tuple(loaded.blockers),
            repairs=(repair,) if transposed else (),
            notes=(*loaded.notes, *probe.examples.notes),
            signatures=loaded.signatures,
            **probe.graph_facts,
        )

    def _placeholder(self, name: str) -> Tensor:
        dtype = tf.as_dtype(self._nodes[name].attr["dtype"].type)
        return Tensor(name, self._declared(name), dtype.name)

    def _declared(self, tensor: str) -> Shape | None:
        attrs = self._nodes[protos.node_name(tensor)].attr
        if "shape" not in attrs:
            return None
        shape = _shape(tf.TensorShape(attrs["shape"].shape))
        # Old graphs wrote "any shape" as a scalar's.
        return None if shape == () and self._graph_def.versions.producer < 22 else shape

    def _infer(self, input_shapes: dict[str, Any]) -> dict[str, Tensor]:
        with tf.Graph().as_default() as graph:
            fed = {
                port.tensor: tf.compat.v1.placeholder(
                    self._nodes[port.tensor].attr["dtype"].type,
                    input_shapes[port.name],
                    name="stagecut_probe",
                )
                for port in self._inputs
            }
            tf.graph_util.import_graph_def(self._graph_def, fed, name="")
        found = {protos.tensor_id(t.name): t for op in graph.get_operations() for t in op.outputs}
        return {
            key: Tensor(key, _shape(t.shape), t.dtype.base_dtype.name, known(_shape(t.shape)))
            for key, t in {**found, **fed}.items()
        }

    def _with_examples(
        self, tensors: dict[str, Tensor], probe: Probe, visible: set[str]
    ) -> dict[str, Tensor]:
        try:
            inferred = self._infer(probe.examples.shapes)
        except ValueError:
            inferred = {}  # running the graph then says what is wrong
        sized = {k: replace(t, example=inferred.get(k, t).example) for k, t in tensors.items()}
        return probe.complete(sized, visible, self.evaluate, must_run=not inferred)

    def _read_operators(self, loaded: Loaded, tensors: dict[str, Tensor]) -> list[Operator]:
        results = [port.tensor for port in loaded.outputs]
        blocked = {name for blocker in loaded.blockers for name in blocker.nodes}
        fed = {port.tensor for port in self._inputs}
        written: dict[str, dict[str, None]] = {}
        references = [*results, *(ref for node in self._graph_def.node for ref in node.input)]
        for reference in (*(node.name for node in self._graph_def.node), *sorted(references)):
            written.setdefault(protos.node_name(reference), {})[protos.tensor_id(reference)] = None
        return [
            Operator(
                node.name,
                node.op,
                # An input is there before anything runs, so waiting for one means nothing.
                tuple(protos.tensor_id(r) for r in node.input if r[:1] != "^" or r[1:] not in fed),
                tuple(written[node.name]),
                node,
                varies=op_is_stateful(node.op)
                or node.op in ("Enter", "Switch")
                or node.name in blocked,
                attrs=attributes(node, self._nodes, tensors),
            )
            for node in self._graph_def.node
            if node.name not in fed
        ]

    def run_original(self, feeds: Arrays) -> Arrays:
        return self.evaluate(feeds, self._outputs)

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        # The reference runs the ops as they are written: no fusion, and none of its crashes.
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            tf.graph_util.import_graph_def(self._graph_def, name="")
            fetches = {key: key[1:] if key[0] == "^" else _output(key) for key in tensors}
            results = session.run(fetches, {_output(key): value for key, value in feeds.items()})
        return {key: np.asarray(True if key[0] == "^" else results[key]) for key in tensors}

    def cut(self, stage: WiredStage) -> GraphPiece:
        nodes = []
        for operator in self._operators.operators_of(stage.nodes):
            node = tf.compat.v1.NodeDef()
            node.CopyFrom(operator.native)
            node.input[:] = operator.reads
            nodes.append(node)
        inputs, outputs = (
            [self.graph.tensors[key] for key in side] for side in (stage.inputs, stage.outputs)
        )
        return make_piece(self._graph_def, nodes, inputs, outputs)


def _output(tensor: str) -> str:
    return tensor if ":" in tensor else f"{tensor}:0"


def _shape(shape: Any) -> Shape | None:
    return None if shape.rank is None else tuple(shape.as_list())


def _holds_values(node: Any) -> bool:
    """Integer constants are sizes and axes, unless they are quantised weights."""
    sizes = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
    return node.op == "Const" and "dtype" in node.attr and node.attr["dtype"].type not in sizes


def _weight(node: Any) -> Weight:
    tensor = node.attr["value"].tensor
    count = math.prod(max(dim.size, 0) for dim in tensor.tensor_shape.dim)
    return Weight(node.name, count, len(tensor.tensor_content) or count * 4)


def _flops(operator: Operator, shapes: Shapes) -> int:
    first, second, third = [*map(shapes.get, operator.reads), None, None, None][:3]
    output = shapes.get(operator.writes[0])
    attrs = operator.native.attr
    if operator.op in ("Conv2D", "Conv3D"):
        return product_flops(output, second and second[:-1])
    if operator.op == "DepthwiseConv2dNative":
        return product_flops(output, second and second[:2])
    if operator.op == "Conv2DBackpropInput":
        return product_flops(third, second and second[:-1])
    if "MatMul" in operator.op and first and len(first) > 1:
        flipped = any(key in attrs and attrs[key].b for key in ("transpose_a", "adj_x"))
        return product_flops(output, [first[-2 if flipped else -1]])
    return plain_flops(operator.op, operator, shapes)
