"""The TensorFlow graph format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from partitioner.errors import StagecutError, summarise
from partitioner.formats.base import Arrays, Source, damaged
from partitioner.formats.operators import Operator, OperatorGraph
from partitioner.formats.probing import Probe
from partitioner.formats.tfgraph import costs, is_frozen, protos
from partitioner.formats.tfgraph.attributes import attributes
from partitioner.formats.tfgraph.control_flow import inner_tensors
from partitioner.formats.tfgraph.frozen import load_frozen
from partitioner.formats.tfgraph.layout import channels_first_nodes, with_channels_last
from partitioner.formats.tfgraph.loaded import Loaded
from partitioner.formats.tfgraph.original import Original
from partitioner.formats.tfgraph.piece import GraphPiece, make_piece
from partitioner.formats.tfgraph.randomness import random_nodes
from partitioner.formats.tfgraph.saved_model import load_saved_model
from partitioner.formats.tfgraph.session import (
    OpFailedError,
    cpu_config,
    import_cause,
    open_session,
)
from partitioner.formats.tfgraph.vetting import op_is_stateful
from partitioner.graph.examples import known
from partitioner.graph.graph import Graph, Shape, Tensor
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some

_REWRITTEN_REFERENCE = (
    "the frozen graph with its channels-first ops transposed, in a TensorFlow session, since the "
    "file's own graph does not run on this CPU"
)


class GraphModel:
    def __init__(self, source: Source) -> None:
        loaded = load_frozen(source) if is_frozen(source.path) else load_saved_model(source)
        self._graph_def, self._inputs = loaded.graph_def, loaded.inputs
        self._outputs = [port.tensor for port in loaded.outputs]
        self._original = loaded.original
        self.reference = loaded.original.description if loaded.original else ""
        self._transposed = [] if loaded.blockers else channels_first_nodes(self._graph_def)
        if self._transposed:
            self._graph_def = with_channels_last(self._graph_def, self._transposed)
        self._nodes = {node.name: node for node in self._graph_def.node}
        given = {name.removesuffix(":0"): shape for name, shape in source.input_shapes.items()}
        # Samples may be for inputs that the model gains only once its blocker is out of the way.
        samples = None if loaded.blockers else source.samples
        source = replace(source, input_shapes=given, samples=samples)
        placeholders = {port.tensor: self._placeholder(port.tensor) for port in loaded.inputs}
        probe = Probe(source, loaded.inputs, placeholders)
        try:
            tensors = self._infer(probe.declared)
        except (ValueError, tf.errors.OpError) as error:
            if not loaded.blockers:
                raise self._blame(error, source, probe) from None
            tensors = placeholders
        handles = {
            key for key, tensor in tensors.items() if tensor.dtype in ("resource", "variant")
        }
        self._operators = OperatorGraph(
            self._read_operators(loaded, tensors),
            loaded.inputs,
            loaded.outputs,
            {n.name: costs.weight(n) for n in self._graph_def.node if costs.holds_values(n)},
            handles | inner_tensors(self._graph_def),
        )
        visible = self._operators.visible
        for key in visible - tensors.keys():
            control = Tensor(key, (), "bool", (), "control")
            tensors[key] = control if key.startswith("^") else Tensor(key, None, "unknown")
        if not loaded.blockers and probe.examples.complete:
            probe.choose_examples(lambda feeds: self.evaluate(feeds, self._outputs))
            tensors = self._with_examples(tensors, probe, visible)
        for port in loaded.inputs:
            example = probe.examples.shapes[port.name]
            tensors[port.tensor] = replace(tensors[port.tensor], example=example)
        transposed = name_some(self._transposed, 3)
        repair = f"Transposed around channels-first ops, for CPUs, in {transposed}."
        self.graph = Graph(
            source.name,
            "tfgraph",
            self._operators.nodes(tensors, costs.flops),
            tuple(loaded.inputs),
            tuple(loaded.outputs),
            blockers=tuple(loaded.blockers),
            repairs=(repair,) if self._transposed else (),
            notes=(*loaded.notes, *probe.examples.notes),
            signatures=loaded.signatures,
            batch_axes=probe.batch_axes,
            dimensions=probe.dimensions,
            guessed=probe.examples.guessed,
        )

    def _placeholder(self, name: str) -> Tensor:
        node = self._nodes[name]
        dtype = tf.as_dtype(node.attr["dtype"].type)
        return Tensor(name, protos.declared_shape(node, self._graph_def), dtype.name)

    def _infer(self, input_shapes: Mapping[str, Shape | None]) -> dict[str, Tensor]:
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
        return {key: _describe(key, t) for key, t in {**found, **fed}.items()}

    def _blame(self, error: Exception, source: Source, probe: Probe) -> StagecutError:
        """The file is at fault only if it also fails without the user's shapes."""
        own_shapes = {
            port.name: self._placeholder(port.tensor).shape
            for port in self._inputs
            if port.name not in source.input_shapes
        }
        try:
            self._infer(dict.fromkeys(source.input_shapes) | own_shapes)
        except (ValueError, tf.errors.OpError) as own_error:
            return damaged(source.name, "a TensorFlow graph", own_error)
        return probe.examples.failure(summarise(ValueError(import_cause(error)), 300))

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
        drawing = random_nodes(self._graph_def)
        written: dict[str, dict[str, None]] = {}
        references = [*results, *(ref for node in self._graph_def.node for ref in node.input)]
        for reference in (*(node.name for node in self._graph_def.node), *sorted(references)):
            written.setdefault(protos.node_name(reference), {})[protos.tensor_id(reference)] = None
        # An input is there before anything runs, so waiting for one means nothing.
        needless = {f"^{name}" for name in fed}
        operators = []
        for node in self._graph_def.node:
            if node.name in fed:
                continue
            reads = tuple(protos.tensor_id(ref) for ref in node.input if ref not in needless)
            writes = tuple(written[node.name])
            attrs = attributes(node, self._nodes, tensors)
            if is_random := node.name in drawing:
                attrs["random"] = True
            steers = node.op in ("Enter", "Switch")
            varies = op_is_stateful(node.op) or steers or is_random or node.name in blocked
            operators.append(Operator(node.name, node.op, reads, writes, node, varies, attrs))
        return operators

    def run_original(self, feeds: Arrays) -> Arrays:
        original = self._require_vetted()
        try:
            return original.run(feeds)
        except OpFailedError:
            if not self._transposed:
                raise
        # If the feeds were at fault and not the layout, this fails too.
        results = self.evaluate(feeds, self._outputs)
        self.reference = _REWRITTEN_REFERENCE
        return results

    def _require_vetted(self) -> Original:
        if self._original is None:
            self.graph.require_runnable()
        assert self._original is not None
        return self._original

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        self._require_vetted()
        # The ops run as they are written: no fusion, and none of its crashes.
        config = cpu_config()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with open_session(self._graph_def, config) as session:
            fetches = {k: k[1:] if k[0] == "^" else protos.output_name(k) for k in tensors}
            results = session.run(fetches, {protos.output_name(k): v for k, v in feeds.items()})
        return {key: np.asarray(True if key[0] == "^" else results[key]) for key in tensors}

    def cut(self, stage: WiredStage) -> GraphPiece:
        self._require_vetted()
        nodes = []
        for operator in self._operators.operators_of(stage.nodes):
            node = tf.compat.v1.NodeDef()
            node.CopyFrom(operator.native)
            node.input[:] = operator.reads
            nodes.append(node)
        inputs = [self.graph.tensors[key] for key in stage.inputs]
        outputs = [self.graph.tensors[key] for key in stage.outputs]
        return make_piece(self._graph_def, nodes, inputs, outputs)


def _describe(key: str, tensor: Any) -> Tensor:
    shape = protos.as_shape(tensor.shape)
    return Tensor(key, shape, tensor.dtype.base_dtype.name, known(shape))
