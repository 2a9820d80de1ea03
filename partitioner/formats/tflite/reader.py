"""The TFLite format."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from partitioner.errors import summarise
from partitioner.formats.base import Arrays, Described, OpenModel, Source, damaged
from partitioner.formats.operators import (
    Operator,
    OperatorGraph,
    Shapes,
    plain_flops,
    product_flops,
)
from partitioner.formats.probing import Probe
from partitioner.formats.tflite import described, flatbuffer
from partitioner.formats.tflite.fields import indices
from partitioner.formats.tflite.original import Original
from partitioner.formats.tflite.piece import TflitePiece, write_piece
from partitioner.formats.tflite.rewritten import Rewritten
from partitioner.formats.tflite.subgraph import Subgraph
from partitioner.graph.graph import Blocker, Graph, Node, Port, Tensor, Weight
from partitioner.graph.stored import Attributes
from partitioner.plan.wiring import WiredStage
from partitioner.runtime.engines.litert import is_large
from partitioner.wording import name_some

_SHARED_STATE = {"CALL_ONCE", "VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE", "HASHTABLE"}
_RANDOM = {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}
# With any other type the built-in kernels round otherwise than XNNPACK, which runs the stages.
_PLAIN_TYPES = {"float32", "int32", "int64", "bool"}
_NO_KERNEL = re.compile("unresolved custom op|Select TensorFlow op")

Value = TypeVar("Value")


class TfliteModel:
    reference = "the untouched file in LiteRT"

    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._model, newer_tables = flatbuffer.read_flatbuffer(source.path, source.name)
        try:
            self._main = Subgraph(self._model, source.signature)
            tensors = self._read_graph()
        except flatbuffer.MALFORMED as error:
            raise damaged(source.name, "a TFLite model", error) from None
        stated = [tensor for graph in self._model.subgraphs for tensor in graph.tensors or ()]
        self._is_large = is_large(source.path)
        self._in_place = self._is_large and set(map(flatbuffer.dtype_name, stated)) <= _PLAIN_TYPES
        # The two ways to run the whole model each copy its weights, unless they run in place.
        self._takes_turns = self._is_large and not any(tensor.isVariable for tensor in stated)
        self.release()
        ports = self._operators.inputs
        shapes = self._by_tensor(source.input_shapes)
        samples = source.samples and self._by_tensor(source.samples)
        probe = Probe(replace(source, input_shapes=shapes, samples=samples), ports, tensors)

        def is_resized() -> bool:
            return any(tensors[p.tensor].example != probe.examples.shapes[p.name] for p in ports)

        blockers = (
            self._unwritable(newer_tables) or self._shared_state() or self._unrunnable(is_resized())
        )
        if not blockers:
            probe.choose_examples(self.run_original)
        if is_resized():
            visible = self._operators.visible
            tensors |= {key: replace(tensors[key], example=None) for key in visible}
            if not blockers and probe.examples.complete:
                tensors = probe.complete(tensors, visible, self.evaluate, must_run=True)
        self.release()
        nodes = self._operators.nodes(tensors, _flops)
        self.graph = Graph(
            source.name,
            "tflite",
            tuple(map(self._with_port_facts, nodes)),
            ports,
            self._operators.outputs,
            blockers=tuple(blockers),
            notes=probe.examples.notes,
            signatures=self._main.signature_keys,
            batch_axes=probe.batch_axes,
            dimensions=probe.dimensions,
            guessed=probe.examples.guessed,
        )

    def release(self) -> None:
        """Drop the interpreters, and with them the recurrent state that earlier runs have left."""
        self._original = Original(self._path, self._main, self._in_place)
        self._rewritten: Rewritten | None = None

    def _by_tensor(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """Inputs may also go by their names in the signature. A tensor's own name comes first."""
        main = self._main
        tensors = {name: key for key, names in main.input_names.items() for name in names}
        tensors |= {key: key for key in main.inputs}
        return {tensors.get(name, name): value for name, value in given.items()}

    def _with_port_facts(self, node: Node) -> Node:
        main, attrs = self._main, dict(node.attrs)
        if names := node.is_input and main.input_names.get(node.outputs[0].id):
            attrs["signature_name"] = names[0]
        for tensor in node.outputs:
            stated = main.native.tensors[main.index[tensor.id]].quantization
            is_port = tensor.id in main.inputs or tensor.id in main.outputs
            if is_port and "int" in tensor.dtype and stated and np.shape(stated.scale) == (1,):
                zero_point = next(iter(indices(stated.zeroPoint)), 0)
                pair = [float(stated.scale[0]), zero_point]
                attrs.setdefault("port_quantisation", {})[tensor.id] = pair
        return replace(node, attrs=attrs)

    def describe(self, path: Path) -> Described:
        return described.describe(path, self._main, self.graph)

    def _read_graph(self) -> dict[str, Tensor]:
        main = self._main
        operators = [self._read_operator(native) for native in main.native.operators or ()]
        natives = dict(zip(main.ids, main.native.tensors, strict=True))
        tensors = {key: _tensor(key, tensor) for key, tensor in natives.items()}
        computed = {key for operator in operators for key in operator.writes}
        stored = {}
        for key in natives.keys() - computed - set(main.inputs):
            size = flatbuffer.stored_bytes(self._model, main.native, natives[key])
            stored[key] = Weight(key, tensors[key].elements if size else 0, size)
        handles = {key for key, t in tensors.items() if t.dtype in ("resource", "variant")}
        inputs, outputs = ([Port(key, key) for key in side] for side in (main.inputs, main.outputs))
        self._operators = OperatorGraph(operators, inputs, outputs, stored, handles)
        self._sharing = {op for op in operators if self._ops_within(op.native) & _SHARED_STATE}
        return tensors

    def _read_operator(self, native: Any) -> Operator:
        op = flatbuffer.op_name(self._model, native)
        reads = tuple(self._main.ids[index] for index in indices(native.inputs) if index >= 0)
        writes = tuple(self._main.ids[index] for index in indices(native.outputs) if index >= 0)
        attrs: Attributes = {}
        if self._ops_within(native) & _RANDOM:
            attrs["random"] = True
        if any(tensor.isVariable for tensor in self._tensors_read_within(native)):
            attrs["stateful"] = True
        varies = bool(attrs)
        _, *inner = flatbuffer.operators_within(self._model, self._main.native, native)
        if inner:
            attrs["operators"] = 1 + len(inner)
        name, weights = next(iter(writes), op), self._weights_read(inner)
        return Operator(name, op, reads, writes, native, varies, attrs, weights)

    def _weights_read(self, operators: Sequence[tuple[Any, Any]]) -> tuple[Weight, ...]:
        """Within loops and branches, whose tensors have no ids, a weight goes by its buffer."""
        weights = {}
        for graph, operator in operators:
            for tensor in (graph.tensors[n] for n in indices(operator.inputs) if n >= 0):
                if size := flatbuffer.stored_bytes(self._model, graph, tensor):
                    key = f"buffer {tensor.buffer}"
                    weights[key] = Weight(key, math.prod(indices(tensor.shape)), size)
        return tuple(weights.values())

    def _ops_within(self, native: Any) -> set[str]:
        inner = flatbuffer.operators_within(self._model, self._main.native, native)
        return {flatbuffer.op_name(self._model, operator) for _, operator in inner}

    def _tensors_read_within(self, native: Any) -> list[Any]:
        inner = flatbuffer.operators_within(self._model, self._main.native, native)
        return [graph.tensors[n] for graph, op in inner for n in indices(op.inputs) if n >= 0]

    def _unwritable(self, newer_tables: list[str]) -> list[Blocker]:
        """What the model has and a stage file would lack."""
        nodes = tuple(self._operators.members)
        if newer_tables:
            detail = (
                f"The file is newer than the installed LiteRT: its {name_some(newer_tables)} "
                "tables have fields that a stage would lose. Upgrade ai-edge-litert, or convert "
                "the model with an older converter."
            )
            return [Blocker("newer_format", detail, nodes)]
        operators = self._main.native.operators or ()
        if any(t.externalBuffer for op in operators for t in self._tensors_read_within(op)):
            detail = (
                "The model keeps weights in other files, which LiteRT's interpreter does not "
                "read. Convert it into one self-contained file."
            )
            return [Blocker("external_weights", detail, nodes)]
        return []

    def _shared_state(self) -> list[Blocker]:
        if not self._sharing:
            return []
        detail = (
            "The model keeps state in resource variables or tables, which its operators share "
            "and a cut would part. Convert it with its state as inputs and outputs."
        )
        members = self._operators.members
        nodes = tuple(key for key, ops in members.items() if self._sharing.intersection(ops))
        return [Blocker("shared_state", detail, nodes)]

    def _unrunnable(self, is_resized: bool) -> list[Blocker]:
        try:
            self._check_kernels()
        except (RuntimeError, *flatbuffer.MALFORMED) as error:
            # The file gives 1 for each open size, which its own operators may refuse.
            if is_resized and isinstance(error, RuntimeError) and not _NO_KERNEL.search(str(error)):
                return []
            cause = summarise(error, 300)
            detail = (
                f"LiteRT cannot run the model: {cause} Convert it with built-in operators only."
            )
            members = self._operators.members
            nodes = tuple(key for key, ops in members.items() if ops[0].op in cause)
            return [Blocker("runtime_refused", detail, nodes)]
        return []

    def _check_kernels(self) -> None:
        """A large model is first tried without its weights, and so without XNNPACK."""
        main = self._main
        if self._is_large:
            with suppress(RuntimeError):
                return Rewritten(main, main.outputs, in_place=True, hollow=True).check()
        return Rewritten(main, main.outputs, self._in_place).check()

    def run_original(self, feeds: Arrays) -> Arrays:
        if self._takes_turns and self._rewritten:
            self._rewritten.engine.interpreters.clear()
        return self._original(feeds)

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        if self._takes_turns:
            self._original.interpreters.clear()
        # It is kept from call to call, as a model with recurrent state expects.
        if self._rewritten is None or self._rewritten.tensors != tuple(tensors):
            self._rewritten = None
            self._rewritten = Rewritten(self._main, tensors, self._in_place)
        return self._rewritten(feeds)

    def cut(self, stage: WiredStage) -> TflitePiece:
        natives = [operator.native for operator in self._operators.operators_of(stage.nodes)]
        return write_piece(self._path, self._main, natives, stage.inputs, stage.outputs)


def describe(path: Path, model: OpenModel) -> Described:
    assert isinstance(model, TfliteModel)
    return model.describe(path)


def _tensor(key: str, tensor: Any) -> Tensor:
    example = tuple(indices(tensor.shape))
    signature = indices(tensor.shapeSignature) or example
    shape = tuple(None if size < 0 else size for size in signature)
    return Tensor(key, shape, flatbuffer.dtype_name(tensor), example)


def _flops(operator: Operator, shapes: Shapes) -> int:
    first, second, third, output = operator.sizes(shapes)
    if operator.op in ("CONV_2D", "FULLY_CONNECTED"):
        return product_flops(output, second and second[1:])
    if operator.op == "DEPTHWISE_CONV_2D":
        return product_flops(output, second and second[1:3])
    if operator.op == "TRANSPOSE_CONV" and second:
        return product_flops(third, [math.prod(second[:-1])])
    if operator.op == "BATCH_MATMUL":
        return product_flops(output, first and first[-1:])
    return plain_flops(operator, shapes)
