"""Packs matrices into blocks with ONNX Runtime's quantiser, from disk to disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    DefaultWeightOnlyQuantizer,
)

from partitioner.targets.quantising.sizes import BLOCK

_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Matrix:
    """Stored values, as a row for each output of a product, or for each entry of a table."""

    stored: ir.Value
    transposed: bool
    dtype: ir.DataType
    factor: float = 1.0

    @property
    def tensor(self) -> ir.TensorProtocol:
        assert self.stored.const_value is not None
        return self.stored.const_value

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape.numpy())[:: -1 if self.transposed else 1]


def pack(matrix: Matrix, bits: int, spool: Path, is_flat: bool) -> list[ir.ExternalTensor]:
    """Its blocks, scales and zero points, added to the file `spool`, or none if it is not finite.

    A product takes the blocks on an axis of their own, and a lookup takes them flat.
    """
    try:
        parts = _packed_rows(matrix, bits)
    finally:
        if isinstance(matrix.tensor, ir.ExternalTensor):
            matrix.tensor.release()
    tensors = []
    with spool.open("ab") as file:
        for arrays in zip(*parts, strict=True):
            offset, first = file.tell(), arrays[0]
            length = sum(file.write(array.data) for array in arrays)
            dtype = ir.DataType.from_numpy(first.dtype)
            shape = ir.Shape([matrix.shape[0], *([first[0].size] if is_flat else first.shape[1:])])
            tensors.append(
                ir.ExternalTensor(
                    spool.name, offset, length, dtype, shape=shape, name="", base_dir=spool.parent
                )
            )
    return tensors


def _packed_rows(matrix: Matrix, bits: int) -> list[tuple[Any, ...]]:
    """Rows have nothing in common, so a few at a time give what all at once would."""
    quantiser = DefaultWeightOnlyQuantizer(DefaultWeightOnlyQuantConfig(BLOCK, bits=bits))
    values = matrix.tensor.numpy()
    columns = values if matrix.transposed else values.T
    step, parts = max(1, _VALUES_AT_ONCE // len(columns)), []
    for start in range(0, columns.shape[1], step):
        # The quantiser takes no notice of strides.
        some = np.array(columns[:, start : start + step], matrix.dtype.numpy(), order="C")
        some *= matrix.factor
        if not np.isfinite(some).all():
            return []
        parts.append(quantiser.qbits_block_quant(some))
    return parts
