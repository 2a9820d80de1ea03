"""The TFLite format."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, summarise
from partitioner.formats.base import Arrays, Source, damaged
from partitioner.formats.operators import (
    Operator,
    OperatorGraph,
    Shapes,
    plain_flops,
    product_flops,
)
from partitioner.formats.probing import Probe
from partitioner.formats.tflite import flatbuffer
from partitioner.formats.tflite.flatbuffer import TflitePiece, indices
from partitioner.graph.graph import Blocker, Graph, Port, Tensor, Weight
from partitioner.graph.naming import NamePool
from partitioner.plan.wiring import WiredStage
from partitioner.targets.engines.litert import LiteRtEngine
from partitioner.wording import name_some

_SHARED_STATE = ("CALL_ONCE", "VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE", "HASHTABLE")


class TfliteModel:
    reference = "the unsplit model in LiteRT, on the same kernels"

    def __init__(self, source: Source) -> None:
        self._model = flatbuffer.read_flatbuffer(source.path, source.name)
        self._engines: dict[tuple[str, ...], LiteRtEngine] = {}
        try:
            signatures = self._choose_signature(source)
            tensors = self._read_graph()
        except flatbuffer.MALFORMED as error:
            raise damaged(source.name, "a TFLite model", error) from None
        ports = self._operators.inputs
        probe = Probe(source, ports, tensors)
        blockers = self._find_blockers()
        if not blockers:
            probe.choose_examples(self.run_original)
        if any(tensors[port.tensor].example != probe.examples.shapes[port.name] for port in ports):
            visible = self._operators.visible
            tensors |= {key: replace(tensors[key], example=None) for key in visible}
            if not blockers and probe.examples.complete:
                tensors = probe.complete(tensors, visible, self.evaluate, must_run=True)
        shapes = {key: tensor.example for key, tensor in tensors.items()}
        self.graph = Graph(
            source.name,
            "tflite",
            self._operators.nodes(tensors, lambda operator: _flops(operator, shapes)),
            ports,
            self._operators.outputs,
            blockers=tuple(blockers),
            notes=probe.examples.notes,
            signatures=signatures,
            **probe.graph_facts,
        )

    def _choose_signature(self, source: Source) -> tuple[str, ...]:
        found = {_text(s.signatureKey): s.subgraphIndex for s in self._model.signatureDefs or ()}
        if source.signature and source.signature not in found:
            raise StagecutError(
                "signature_needed",
                f"The model has no signature '{source.signature}'. "
                f"Choose {name_some(list(found), 20) or 'none'}.",
                {"signatures": list(found)},
            )
        self._main = found[source.signature] if source.signature else 0
        return tuple(found)

    def _read_graph(self) -> dict[str, Tensor]:
        graph = self._model.subgraphs[self._main]
        names = NamePool("#")
        # The converter joins the names of everything that it fused, the last op's last.
        ids = [
            names.take(_text(tensor.name).split(";")[0] or f"tensor_{index}")
            for index, tensor in enumerate(graph.tensors)
        ]
        self._index = {key: index for index, key in enumerate(ids)}
        operators = []
        for native in graph.operators or ():
            op = flatbuffer.op_name(self._model, native)
            reads, writes = (
                tuple(ids[index] for index in indices(side) if index >= 0)
                for side in (native.inputs, native.outputs)
            )
            attrs: dict[str, Any] = {"random": True} if op.startswith(("RANDOM", "MULTIN")) else {}
            if any(graph.tensors[self._index[key]].isVariable for key in reads):
                attrs["stateful"] = True
            name = next(iter(writes), op)
            operators.append(Operator(name, op, reads, writes, native, bool(attrs), attrs))
        inputs, outputs = (
            [Port(ids[index], ids[index]) for index in indices(side)]
            for side in (graph.inputs, graph.outputs)
        )
        tensors = {
            key: _tensor(key, tensor) for key, tensor in zip(ids, graph.tensors, strict=True)
        }
        computed = {key for operator in operators for key in operator.writes}
        stored = {}
        for key, tensor in zip(ids, graph.tensors, strict=True):
            if key not in computed and self._index[key] not in indices(graph.inputs):
                data = self._model.buffers[tensor.buffer].data
                size = 0 if data is None else len(data)
                stored[key] = Weight(key, tensors[key].elements if size else 0, size)
        handles = {key for key, t in tensors.items() if t.dtype in ("resource", "variant")}
        self._operators = OperatorGraph(operators, inputs, outputs, stored, handles)
        self._natives = [operator.native for operator in operators]
        return tensors

    def _find_blockers(self) -> list[Blocker]:
        members = self._operators.members
        if any(flatbuffer.op_name(self._model, op) in _SHARED_STATE for op in self._natives):
            detail = (
                "The model keeps state in resource variables or tables, which its operators share "
                "and a cut would part. Convert it with its state as inputs and outputs."
            )
            nodes = tuple(key for key, ops in members.items() if ops[0].op in _SHARED_STATE)
            return [Blocker("shared_state", detail, nodes)]
        try:
            self._engine([port.tensor for port in self._operators.outputs]).check()
        except (RuntimeError, *flatbuffer.MALFORMED) as error:
            cause = summarise(error, 300)
            detail = (
                f"LiteRT cannot run the model: {cause} Convert it with built-in operators only."
            )
            nodes = tuple(key for key, ops in members.items() if ops[0].op in cause)
            return [Blocker("runtime_refused", detail, nodes)]
        return []

    def _extract(self, natives: Sequence[Any], *sides: Sequence[str]) -> TflitePiece:
        inputs, outputs = ([self._index[key] for key in side] for side in sides)
        return flatbuffer.extract(self._model, self._main, natives, inputs, outputs)

    def _engine(self, tensors: Sequence[str]) -> LiteRtEngine:
        """Kept from call to call, as a model with recurrent state expects."""
        if tuple(tensors) not in self._engines:
            fed = [port.tensor for port in self._operators.inputs]
            path = self._extract(self._natives, fed, tensors).save(
                Path(tempfile.mkdtemp()) / "whole"
            )
            self._engines = {tuple(tensors): LiteRtEngine(path, {})}
        return self._engines[tuple(tensors)]

    def run_original(self, feeds: Arrays) -> Arrays:
        return self.evaluate(feeds, [port.tensor for port in self._operators.outputs])

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        results = self._engine(tensors)([feeds[port.tensor] for port in self._operators.inputs])
        return dict(zip(tensors, results, strict=True))

    def cut(self, stage: WiredStage) -> TflitePiece:
        natives = [operator.native for operator in self._operators.operators_of(stage.nodes)]
        return self._extract(natives, stage.inputs, stage.outputs)


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _tensor(key: str, tensor: Any) -> Tensor:
    example = tuple(indices(tensor.shape))
    signature = indices(tensor.shapeSignature) or example
    shape = tuple(None if size < 0 else size for size in signature)
    return Tensor(key, shape, flatbuffer.dtype_name(tensor), example)


def _flops(operator: Operator, shapes: Shapes) -> int:
    first, second, third = [*map(shapes.get, operator.reads), None, None, None][:3]
    output = shapes.get(operator.writes[0]) if operator.writes else None
    if operator.op in ("CONV_2D", "FULLY_CONNECTED"):
        return product_flops(output, second and second[1:])
    if operator.op == "DEPTHWISE_CONV_2D":
        return product_flops(output, second and second[1:3])
    if operator.op == "TRANSPOSE_CONV" and second:
        return product_flops(third, [math.prod(second[:-1])])
    if operator.op == "BATCH_MATMUL":
        return product_flops(output, first and first[-1:])
    return plain_flops(operator.op, operator, shapes)
