"""A TFLite file as objects, and parts of it as files of their own."""

import copy
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner import limits
from partitioner.formats.base import damaged

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
MALFORMED = (struct.error, IndexError, ValueError, TypeError, AttributeError, OverflowError)


@dataclass(frozen=True)
class TflitePiece:
    content: bytes
    format: str = "tflite"

    def save(self, stem: Path) -> Path:
        path = stem.with_suffix(".tflite")
        path.write_bytes(self.content)
        return path


def read_flatbuffer(path: Path, name: str) -> Any:
    content = path.read_bytes()
    try:
        root = schema.Model.GetRootAs(content, 0)
        limits.check_node_count(root.Subgraphs(0).OperatorsLength() % (len(content) + 1))
        model = schema.ModelT.InitFromObj(root)
        for buffer in model.buffers or ():
            # Large models keep their weights behind the flatbuffer.
            if buffer.offset > 1:
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
    except MALFORMED as error:
        raise damaged(name, "a TFLite model", error) from None
    return model


def indices(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]


def dtype_name(tensor: Any) -> str:
    return str(_DTYPES.get(tensor.type, "unknown"))


def op_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    if code.customCode:
        return str(code.customCode.decode(errors="replace"))
    return str(_OP_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN"))


def extract(
    model: Any, main: int, operators: Sequence[Any], inputs: Sequence[int], outputs: Sequence[int]
) -> TflitePiece:
    """A model of these operators of subgraph `main`, holding only the weights that they read."""
    part = schema.ModelT()
    part.version, part.description = model.version, "Cut by Stagecut"
    part.buffers, part.operatorCodes, part.subgraphs = [schema.BufferT()], [], []
    buffers, codes, graphs = {0: 0}, dict[int, int](), {main: 0}
    pending = [(main, operators, inputs, outputs)]
    for number, own, entering, leaving in pending:
        origin, graph = model.subgraphs[number], schema.SubGraphT()
        graph.name, graph.tensors = origin.name, []
        tensors = {-1: -1}

        def keep(old: Any, origin: Any = origin, graph: Any = graph, new: Any = tensors) -> Any:
            for index in indices(old):
                if index not in new:
                    new[index] = len(graph.tensors)
                    tensor = copy.copy(origin.tensors[index])
                    tensor.buffer = _renumber(tensor.buffer, buffers, model.buffers, part.buffers)
                    graph.tensors.append(tensor)
            return [new[index] for index in indices(old)]

        graph.inputs, graph.operators = keep(entering), [copy.copy(op) for op in own]
        for op in graph.operators:
            op.inputs, op.outputs = keep(op.inputs), keep(op.outputs)
            op.intermediates = keep(op.intermediates) or None
            op.opcodeIndex = _renumber(
                op.opcodeIndex, codes, model.operatorCodes, part.operatorCodes
            )
            for options, key in _subgraph_fields(op):
                called = getattr(options, key)
                if called not in graphs:
                    graphs[called] = len(graphs)
                    body = model.subgraphs[called]
                    pending.append((called, body.operators or [], body.inputs, body.outputs))
                setattr(options, key, graphs[called])
        graph.outputs = keep(leaving)
        part.subgraphs.append(graph)
    builder = flatbuffers.Builder(1024)
    builder.Finish(part.Pack(builder), file_identifier=b"TFL3")
    return TflitePiece(bytes(builder.Output()))


def _renumber(index: int, numbers: dict[int, int], origin: list[Any], kept: list[Any]) -> int:
    if index not in numbers:
        numbers[index] = len(kept)
        kept.append(origin[index])
    return numbers[index]


def _subgraph_fields(operator: Any) -> list[tuple[Any, str]]:
    """The options that name a subgraph, on copies that may be changed."""
    fields = []
    for slot in ("builtinOptions", "builtinOptions2"):
        if getattr(operator, slot) is not None:
            options = copy.copy(getattr(operator, slot))
            setattr(operator, slot, options)
            fields += [(options, key) for key in vars(options) if key.endswith("SubgraphIndex")]
    return fields
