"""The ONNX format."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from partitioner.errors import StagecutError, summarise
from partitioner.formats.base import Arrays, Source, damaged
from partitioner.formats.onnx.files import read_model, subgraphs, write_model
from partitioner.formats.onnx.inference import SEQUENCE, describe, dtype_name, infer, value_info
from partitioner.formats.operators import (
    Operator,
    OperatorGraph,
    Shapes,
    plain_flops,
    product_flops,
)
from partitioner.formats.probing import Probe
from partitioner.graph.graph import Blocker, Graph, Port, Tensor, Weight, dtype_bytes
from partitioner.plan.wiring import WiredStage
from partitioner.targets.engines.onnxruntime import OnnxRuntimeEngine

_KNOWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
# These load compiled code or write files.
_FORBIDDEN = ("EPContext", "Snpe", "PythonOp", "ATen")
_RANDOM = ("Random", "Multinomial", "Bernoulli")


@dataclass(frozen=True)
class OnnxPiece:
    model: Any
    format: str = "onnx"

    def save(self, stem: Path) -> Path:
        path = stem.with_suffix(".onnx")
        write_model(self.model, path)
        return path


class OnnxModel:
    reference = "the unsplit model in ONNX Runtime"

    def __init__(self, source: Source) -> None:
        self._model = model = read_model(source.path, source.name)
        graph = model.graph
        stored = {tensor.name: _weight(tensor.name, tensor) for tensor in graph.initializer}
        stored |= {
            s.values.name: _weight(s.values.name, s.values) for s in graph.sparse_initializer
        }
        self._fed = [value for value in graph.input if value.name not in stored]
        ends = [describe(value) for value in (*self._fed, *graph.output)]
        ports = [Port(value.name, value.name) for value in self._fed]
        probe = Probe(source, ports, {value.name: describe(value) for value in self._fed})
        try:
            tensors, concrete = infer(model, probe.declared), infer(model, probe.examples.shapes)
        except (onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
            raise damaged(source.name, "an ONNX model", error) from None
        operators = [_operator(node) for node in graph.node]
        for operator in operators:
            if operator.op == "Constant" and operator.native.attribute[0].HasField("t"):
                stored[operator.writes[0]] = _weight(operator.id, operator.native.attribute[0].t)
        self._operators = OperatorGraph(
            operators,
            ports,
            [Port(value.name, value.name) for value in graph.output],
            stored,
            {key for key, tensor in tensors.items() if tensor.dtype == SEQUENCE},
        )
        recorded = {tensor.id: tensor for tensor in (*map(describe, graph.value_info), *ends)}
        for key in self._operators.visible:
            if key not in tensors or tensors[key].dtype == "unknown":
                tensors[key] = Tensor(
                    key, None, recorded[key].dtype if key in recorded else "unknown"
                )
        tensors = {k: replace(t, example=concrete.get(k, t).example) for k, t in tensors.items()}
        blockers = self._find_blockers(ends)
        if not blockers and probe.examples.complete:
            tensors = probe.complete(tensors, self._operators.visible, self.evaluate)
        shapes = {key: tensor.example for key, tensor in tensors.items()}
        self.graph = Graph(
            source.name,
            "onnx",
            self._operators.nodes(tensors, lambda operator: _flops(operator, shapes)),
            self._operators.inputs,
            self._operators.outputs,
            blockers=tuple(blockers),
            notes=probe.examples.notes,
            **probe.graph_facts,
        )

    def _find_blockers(self, ends: list[Tensor]) -> list[Blocker]:
        if nested := [tensor.id for tensor in ends if tensor.dtype == SEQUENCE]:
            raise StagecutError(
                "unsupported_input",
                f"'{nested[0]}' is a sequence or a map, and pipelines carry tensors. Export the "
                "model with plain tensors (for scikit-learn, with zipmap=False).",
            )
        functions = {(f.domain, f.name): f for f in self._model.functions}
        found: dict[str, list[str]] = {}
        for node_id, members in self._operators.members.items():
            for node in (n for member in members for n in _with_inner(member.native, functions)):
                is_known = node.domain in _KNOWN_DOMAINS or (node.domain, node.op_type) in functions
                if not is_known or node.op_type in _FORBIDDEN:
                    found.setdefault(f"{node.domain}.{node.op_type}", []).append(node_id)
        blockers = [
            Blocker(
                "custom_code",
                f"The operator '{op}' needs code that is not part of ONNX Runtime. Export the "
                "model with standard operators.",
                tuple(nodes),
            )
            for op, nodes in found.items()
        ]
        return blockers or self._refusal()

    def _refusal(self) -> list[Blocker]:
        try:
            self._engine([value.name for value in self._model.graph.output])
        except Exception as error:
            cause = summarise(error, 300)
            named = tuple(
                key for key in self._operators.members if f"'{key}'" in cause or f"({key})" in cause
            )
            detail = f"ONNX Runtime cannot load the model: {cause} Export it again."
            return [Blocker("runtime_refused", detail, named)]
        return []

    def _engine(self, tensors: Sequence[str]) -> OnnxRuntimeEngine:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        present = {value.name for value in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=t) for t in tensors if t not in present)
        with tempfile.TemporaryDirectory() as folder:
            path = OnnxPiece(model).save(Path(folder) / "whole")
            names = {"inputs": [value.name for value in self._fed], "outputs": list(tensors)}
            return OnnxRuntimeEngine(path, names)

    def run_original(self, feeds: Arrays) -> Arrays:
        return self.evaluate(feeds, [value.name for value in self._model.graph.output])

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        results = self._engine(tensors)([feeds[value.name] for value in self._fed])
        return dict(zip(tensors, results, strict=True))

    def cut(self, stage: WiredStage) -> OnnxPiece:
        whole, tensors = self._model, self.graph.tensors
        operators = self._operators.operators_of(stage.nodes)
        read = {tensor for operator in operators for tensor in operator.reads}
        # Before IR version 4, every initializer had to be listed as an input too.
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), producer_name="stagecut")
        model.opset_import.extend(whole.opset_import)
        model.functions.extend(whole.functions)
        graph = model.graph
        graph.name = f"stage_{stage.index + 1}"
        graph.node.extend(operator.native for operator in operators)
        graph.initializer.extend(t for t in whole.graph.initializer if t.name in read)
        graph.sparse_initializer.extend(
            sparse for sparse in whole.graph.sparse_initializer if sparse.values.name in read
        )
        graph.input.extend(value_info(tensors[key]) for key in stage.inputs)
        graph.output.extend(value_info(tensors[key]) for key in stage.outputs)
        return OnnxPiece(model)


def _with_inner(node: Any, functions: dict[tuple[str, str], Any]) -> Iterator[Any]:
    pending, opened = [node], set()
    while pending:
        yield (current := pending.pop())
        pending += [inner for graph in subgraphs(current) for inner in graph.node]
        key = current.domain, current.op_type
        if key in functions and key not in opened:
            opened.add(key)
            pending += functions[key].node


def _reads(node: Any) -> list[str]:
    """A loop's or branch's body may read any tensor of the graph around it."""
    found = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {item.name for item in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        wanted = [*(name for inner in graph.node for name in _reads(inner))]
        found += [name for name in (*wanted, *(v.name for v in graph.output)) if name not in local]
    return found


def _operator(node: Any) -> Operator:
    writes = tuple(name for name in node.output if name)
    attrs: dict[str, Any] = {
        attribute.name: list(attribute.ints)
        for attribute in node.attribute
        if attribute.name in ("kernel_shape", "strides", "dilations", "pads")
    }
    for attribute in node.attribute:
        if attribute.name == "auto_pad" and attribute.s != b"NOTSET":
            attrs["padding"] = attribute.s.decode(errors="replace").lower()
        elif attribute.name == "axis":
            attrs["axis"] = attribute.i
        elif attribute.name == "perm":
            attrs["perm"] = list(attribute.ints)
    if is_random := node.op_type.startswith(_RANDOM):
        attrs["random"] = True
    name = node.name or next(iter(writes), node.op_type)
    return Operator(name, node.op_type, tuple(_reads(node)), writes, node, is_random, attrs)


def _weight(name: str, tensor: Any) -> Weight:
    dtype = dtype_name(tensor.data_type)
    count = 0 if dtype == "int64" else math.prod(tensor.dims)  # sizes and axes are no parameters
    return Weight(name, count, count * dtype_bytes(dtype))


def _flops(operator: Operator, shapes: Shapes) -> int:
    first, second, third = [*map(shapes.get, operator.reads), None, None, None][:3]
    output = shapes.get(operator.writes[0]) if operator.writes else None
    if operator.op in ("Conv", "ConvInteger"):
        return product_flops(output, second and second[1:])
    if operator.op == "ConvTranspose":
        return product_flops(first, second and second[1:])
    if operator.op in ("MatMul", "MatMulInteger"):
        return product_flops(output, first and first[-1:])
    if operator.op == "Gemm" and first and output:
        return product_flops(output, [math.prod(first) // max(1, output[0])])
    if operator.op in ("LSTM", "GRU", "RNN") and first and second and third:
        return product_flops(first[:2], [math.prod(second) + math.prod(third)])
    return plain_flops(operator.op, operator, shapes)
