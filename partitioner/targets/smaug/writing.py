"""A Keras stage as SMAUG's topology and parameters, with one sample as its input."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.formats.base import Piece
from partitioner.formats.keras.nesting import map_leaves
from partitioner.formats.keras.piece import KerasPiece
from partitioner.formats.keras.program import Slot, Step
from partitioner.graph.graph import Tensor
from partitioner.plan.runtimes import Runtime
from partitioner.targets.exported import Batch, EngineOptions, Exported
from partitioner.targets.smaug import sequences
from partitioner.targets.smaug.builder import Value
from partitioner.targets.smaug.hardware import ALIGNMENT, REFERENCE, SMV
from partitioner.targets.smaug.layers import LAYERS
from partitioner.targets.smaug.operations import Operations

_NOTE = "its parameter file holds one sample input. It is verified by emulation, not by SMAUG."


def export(piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()) -> Exported:
    assert isinstance(piece, KerasPiece)
    ops = Operations(SMV if runtime.precision == "float16" else REFERENCE)
    values: dict[str, Value] = {}
    for tensor, batch in zip(piece.inputs, calibration, strict=True):
        values[tensor.id] = _feed(ops, tensor, np.asarray(batch)[0])
    inputs = [value.node for value in values.values()]
    for step in piece.steps:
        if step.behaviour:
            ops.scope = step.id
            _lower(ops, step, values)
    if missing := [tensor.id for tensor in piece.outputs if tensor.id not in values]:
        raise ValueError(f"the mask '{missing[0]}' cannot be computed by SMAUG.")
    ops.scope = "outputs"
    sink, outputs = _gather(ops, [values[tensor.id] for tensor in piece.outputs], piece.outputs)
    topology = stem.with_name(f"{stem.name}_topo.pbtxt")
    parameters = stem.with_name(f"{stem.name}_params.pb")
    ops.write(sink, stem.name, topology, parameters)
    options = {"params": parameters.name, "inputs": inputs, "outputs": outputs}
    return Exported(topology, "smaug", options, (_NOTE,), (parameters,))


def _feed(ops: Operations, tensor: Tensor, sample: Any) -> Value:
    ops.scope = tensor.id
    if tensor.dtype == "bool":
        return ops.data(sample.reshape(-1, 1))
    if "float" not in tensor.dtype:
        raise ValueError(f"SMAUG's layers take no {tensor.dtype} tensors.")
    return ops.data(sample[None], "NHWC") if sample.ndim == 3 else ops.data(np.atleast_2d(sample))


def _lower(ops: Operations, step: Step, values: dict[str, Value]) -> None:
    def read(given: Any, masks: bool = False) -> Any:
        def leaf(slot: Any) -> Any:
            key = (slot.mask if masks else slot.tensor) if isinstance(slot, Slot) else None
            if key and key not in values:
                raise ValueError(f"the mask '{key}' cannot be computed by SMAUG.")
            return values[key] if key else None

        return map_leaves(leaf, given)

    assert step.behaviour is not None
    layer, options = step.behaviour.layer, step.kwargs
    first = step.args[0] if step.args else next(iter(options.values()))
    unusual = [key for key, value in options.items() if value is True]
    if step.behaviour.is_custom or unusual:
        raise ValueError(f"it is a custom layer, or is called with {unusual}.")
    mask = None
    if step.op in ("LSTM", "AdditiveAttention"):
        given = read(options["mask"]) if options.get("mask") else read(first, masks=True)
        if step.op == "LSTM":
            # With an initial state, a Keras 3 layer ignores the mask that its input carries.
            ignored = "initial_state" in options and step.behaviour.apply is layer
            mask = None if ignored and not options.get("mask") else given
            results = sequences.lstm(
                ops, layer, read(first), mask, read(options.get("initial_state"))
            )
        else:
            mask, results = given[0], [sequences.additive_attention(ops, layer, read(first), given)]
    else:
        results = [LAYERS[step.op](ops, layer, read(first))]
    values.update(zip(step.outputs, results, strict=True))
    if step.op == "Concatenate" and step.new_masks:
        mask = _any_of(ops, read(first, masks=True), results[0].dims[0])
    if mask and step.outputs[0] in step.new_masks:
        values[step.new_masks[step.outputs[0]]] = mask


def _any_of(ops: Operations, masks: list[Value | None], rows: int) -> Value:
    """A part without a mask is valid everywhere."""
    present = [mask for mask in masks if mask]
    if len(present) < len(masks):
        return ops.data(np.ones((rows, 1)))
    clip = {"activation": "HardTanh", "hard_tanh_params": {"min": 0, "max": 1}}
    return ops.activate(functools.reduce(ops.plus, present), clip)


def _gather(
    ops: Operations, results: list[Value], tensors: Sequence[Tensor]
) -> tuple[Value, list[EngineOptions]]:
    """SMAUG prints one tensor, so several outputs are laid end to end."""
    pieces, places, start = [], [], 0
    for result, tensor in zip(results, tensors, strict=True):
        piece = ops.reorder(result, "NHWC") if len(result.dims) == 4 else result
        piece = ops.widened(piece) if len(results) > 1 else piece
        rows, width = math.prod(piece.dims[:-1]), piece.dims[-1]
        places.append(
            {"start": start, "rows": rows, "width": width, "shape": (tensor.example or ())[1:]}
        )
        start += rows * width
        if len(results) > 1:
            step = ALIGNMENT if ops.is_smv else 1
            piece = ops.add("Reshape", [piece], (rows * width // step, step))
        pieces.append(piece)
    return ops.join(pieces), places
