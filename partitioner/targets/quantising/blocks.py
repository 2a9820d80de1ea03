"""Turns products into MatMulNBits, and lookups into GatherBlockQuantized.

ONNX Runtime's own pass wants the whole model in memory. It also passes over Gemm, weights behind a
Transpose, and tables in 8 bits, and stores a weight again for each node that reads it.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from partitioner.graph.naming import NamePool
from partitioner.targets.quantising import sizes
from partitioner.targets.quantising.packing import Matrix, pack

_DOMAIN = "com.microsoft"
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
# Its inputs are rounded to 8 bits too, block by block, which lets it use integer instructions.
_ACCURACY_LEVEL = 4


def pack_weights(model: ir.Model, bits: int, spool: Path) -> None:
    """The packed weights lie in the file `spool`. The old ones stay, unused."""
    nodes = [node for node in model.graph.all_nodes() if not node.domain]
    tables = {node: table for node in nodes if (table := _table(node))}
    factors = {node: matrix for node in nodes if (matrix := _factor(node))}
    chosen = {matrix: sizes.table_bits(bits, *matrix.shape) for matrix in tables.values()}
    for matrix in factors.values():  # a head and the table that it is tied to are stored once
        chosen[matrix] = max(sizes.product_bits(bits, matrix.shape[0]), chosen.get(matrix, 0))
    rewriter = _Rewriter(model, spool)
    for node, matrix in factors.items():
        rewriter.product(node, matrix, chosen[matrix])
    for node, matrix in tables.items():
        rewriter.lookup(node, matrix, chosen[matrix])


def _table(node: ir.Node) -> Matrix | None:
    is_lookup = node.op_type == "Gather" and node.attributes.get_int("axis", 0) in (0, -2)
    return _matrix(node.inputs[0], False) if is_lookup else None


def _factor(node: ir.Node) -> Matrix | None:
    if node.op_type == "MatMul":
        return _matrix(node.inputs[1], True)
    if node.op_type != "Gemm":
        return None
    matrix = _matrix(node.inputs[1], not node.attributes.get_int("transB", 0))
    return matrix and replace(matrix, factor=node.attributes.get_float("alpha", 1.0))


def _matrix(value: ir.Value | None, transposed: bool) -> Matrix | None:
    """The stored matrix behind a value, if there is one and it is worth packing."""
    dtype = None
    while value is not None and (writer := value.producer()):
        if writer.op_type == "Transpose":
            transposed ^= tuple(writer.attributes.get_ints("perm", ())) != (0, 1)
        elif writer.op_type == "Cast":
            dtype = dtype or ir.DataType(writer.attributes.get_int("to", 0))
        elif writer.op_type != "Identity":
            return None
        value = writer.inputs[0]
    if value is None or (tensor := value.const_value) is None or len(tensor.shape) != 2:
        return None
    matrix = Matrix(value, transposed, dtype or tensor.dtype)
    is_float = matrix.dtype in _FLOATS and tensor.dtype.is_floating_point()
    return matrix if is_float and sizes.is_worth_packing(*matrix.shape) else None


class _Rewriter:
    def __init__(self, model: ir.Model, spool: Path) -> None:
        self._model, self._spool = model, spool
        self._packed: dict[Matrix, list[ir.Value]] = {}
        self._names = NamePool("_")
        for graph in model.graphs():
            written = (value for node in graph for value in node.outputs)
            for value in (*graph.inputs, *graph.initializers.values(), *written):
                self._names.take(value.name or "")

    def product(self, node: ir.Node, matrix: Matrix, bits: int) -> None:
        if not (packed := self._pack(matrix, bits)):
            return
        (rows, depth), (values, _, *rest) = matrix.shape, node.inputs
        if node.attributes.get_int("transA", 0):
            values = self._before(node, "Transpose", [values])
        layout = {"K": depth, "N": rows, "bits": bits, "block_size": sizes.BLOCK}
        result = self._before(
            node,
            "MatMulNBits",
            [values, *packed],
            _DOMAIN,
            accuracy_level=_ACCURACY_LEVEL,
            **layout,
        )
        result.dtype = matrix.dtype  # ONNX's inference does not know the runtime's own operators
        if bias := next(iter(rest), None):
            if (beta := node.attributes.get_float("beta", 1.0)) != 1:
                factor = self._constant(node, np.array(beta, matrix.dtype.numpy()))
                bias = self._before(node, "Mul", [bias, factor])
            result = self._before(node, "Add", [result, bias])
        _replace(node, result)

    def lookup(self, node: ir.Node, table: Matrix, bits: int) -> None:
        if not (packed := self._pack(table, bits, is_flat=True)):
            return
        (blocks, *ranges), (rows, depth) = packed, table.shape
        if len(blocks.shape or ()) > 2:  # those of a tied head
            flat = self._constant(node, np.array([rows, -1]))
            blocks = self._before(node, "Reshape", [blocks, flat])
        layout = {"bits": bits, "block_size": sizes.BLOCK, "quantize_axis": 1}
        inputs = [blocks, node.inputs[1], *ranges]
        result = self._before(node, "GatherBlockQuantized", inputs, _DOMAIN, **layout)
        result.dtype = table.dtype
        if depth % sizes.BLOCK:  # the last block is padded
            kept = self._constant(node, np.arange(depth))
            result = self._before(node, "Gather", [result, kept], axis=-1)
        _replace(node, result)

    def _pack(self, matrix: Matrix, bits: int, is_flat: bool = False) -> list[ir.Value]:
        if matrix not in self._packed:
            tensors = pack(matrix, bits, self._spool, is_flat)
            self._packed[matrix] = [
                self._store(f"{matrix.stored.name}_{part}", tensor)
                for part, tensor in zip((f"Q{bits}", "scales", "zeros"), tensors, strict=False)
            ]
        return self._packed[matrix]

    def _constant(self, node: ir.Node, array: Any) -> ir.Value:
        return self._store(f"{node.outputs[0].name}_constant", ir.Tensor(array))

    def _store(self, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        tensor.name = self._names.take(name)
        value = ir.val(tensor.name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self._model.graph.register_initializer(value)
        return value

    def _before(
        self, node: ir.Node, op: str, inputs: list[Any], domain: str = "", **attributes: Any
    ) -> ir.Value:
        self._model.opset_imports.setdefault(domain, 1)
        name = self._names.take(f"{node.name or node.outputs[0].name}_{op}")
        added = ir.node(op, inputs, attributes, domain=domain, name=name)
        added.outputs[0].name = name
        node.prepend(added)
        return added.outputs[0]


def _replace(node: ir.Node, result: ir.Value) -> None:
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], [], node.outputs, [result])
