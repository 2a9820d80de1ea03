"""Writes an ONNX stage again, with smaller weights."""

import mmap
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from partitioner import limits
from partitioner.formats.onnx import weights_file
from partitioner.targets.exported import Batch
from partitioner.targets.quantising import blocks, convolutions, notes

# ONNX's shape inference reads sizes and axes only from the file itself.
_LEAST_EXTERNAL_BYTES = 1024


def write(
    source: Path, path: Path, bits: int, calibration: Batch, names: Sequence[str] = ()
) -> tuple[str, ...]:
    """Gives its notes. The folder of `source` is scratch space.

    `names` are those of the inputs, where their order is not the file's.
    """
    if onnx.load(source, load_external_data=False).graph.sparse_initializer:
        raise ValueError("it has sparse weights, which the quantiser would lose.")
    model, scratch = ir.load(source), source.parent
    passes.InlinePass()(model)
    passes.LiftConstantsToInitializersPass()(model)
    before = notes.weight_bytes(model)
    blocks.pack_weights(model, bits, scratch / "packed.data")
    passes.RemoveUnusedNodesPass()(model)
    remarks: list[str] = []
    if calibration and convolutions.has_any(model):
        names = names or [str(value.name) for value in model.graph.inputs]
        feeds = dict(zip(names, calibration, strict=True))
        model, remarks = convolutions.quantise(model, feeds, scratch)
    # ONNX Runtime holds weights twice if they lie in the model's own file.
    if weights_file(source).exists() or notes.weight_bytes(model) > limits.SMALL_MODEL_BYTES:
        data = weights_file(path).name
        ir.save(
            model,
            path,
            external_data=data,
            size_threshold_bytes=_LEAST_EXTERNAL_BYTES,
            alignment=mmap.PAGESIZE,
        )
    else:
        ir.save(ir.external_data.load_to_model(model), path)
    return (*notes.describe(model, bits, before), *remarks)
