"""A TFLite file as objects, whose weights are views of the mapped file."""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from partitioner import limits
from partitioner.formats.base import damaged
from partitioner.formats.tflite import fields

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
MALFORMED = (struct.error, IndexError, ValueError, TypeError, AttributeError, OverflowError)


def read_flatbuffer(path: Path, name: str) -> tuple[Any, list[str]]:
    """The model, and the tables in which it has more than the installed schema knows."""
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        root = schema.Model.GetRootAs(content, 0)
        limits.check_node_count(root.Subgraphs(0).OperatorsLength() % (len(content) + 1))
        model = schema.ModelT.InitFromObj(root)
        _take_in_appended_data(model, content)
        return model, sorted(set(fields.newer_tables(model, root)))
    except MALFORMED as error:
        raise damaged(name, "a TFLite model", error) from None


def _take_in_appended_data(model: Any, content: mmap.mmap) -> None:
    """Large models keep their weights and custom options behind the flatbuffer."""
    for buffer in model.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    for graph in model.subgraphs:
        for op in graph.operators or ():
            offset, size = op.largeCustomOptionsOffset, op.largeCustomOptionsSize
            if offset > 1:
                op.customOptions = np.frombuffer(content, np.uint8, size, offset)
            op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0


def text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def dtype_name(tensor: Any) -> str:
    return str(_DTYPES.get(tensor.type, "unknown"))


def op_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    if code.customCode:
        return text(code.customCode)
    return str(_OP_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN"))


def operators_within(model: Any, graph: Any, operator: Any) -> Iterator[tuple[Any, Any]]:
    """An operator and all that it calls, at any depth, each after the subgraph that holds it."""
    pending, called = [(graph, operator)], set[int]()
    while pending:
        graph, operator = pending.pop()
        yield graph, operator
        for number in fields.referred(operator, "subgraph") - called:
            called.add(number)
            body = model.subgraphs[number]
            pending += [(body, inner) for inner in body.operators or ()]


def stored_bytes(model: Any, graph: Any, tensor: Any) -> int:
    """Blockwise scales are tensors of their own, which no operator reads."""
    parts = [tensor, *(graph.tensors[index] for index in fields.referred(tensor, "tensor"))]
    contents = [model.buffers[part.buffer].data for part in parts]
    return sum(len(data) for data in contents if data is not None)
