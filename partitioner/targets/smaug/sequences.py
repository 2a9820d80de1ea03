"""LSTM and additive attention, unrolled. A mask is a column of ones and zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from partitioner.targets.smaug.builder import Value
from partitioner.targets.smaug.layers import activation_of
from partitioner.targets.smaug.operations import Operations

# What a masked score is lowered by: as in Keras, or as far as float16 leaves room.
_MASKED_BY = {"Reference": 1e9, "SMV": 2e4}
_LARGEST_SAFE_LOGIT = 80


def lstm(
    ops: Operations, layer: Any, x: Value, mask: Value | None, state: Sequence[Value] | None
) -> list[Value]:
    units, cell = layer.cell.units, layer.cell
    zeros = ops.data(np.zeros((1, units)))
    (hidden, memory), output = state or (zeros, zeros), zeros
    # A product for each gate, since SMV splits only aligned channels.
    kernels, recurrent = (
        np.split(w.numpy(), 4, axis=1) for w in (cell.kernel, cell.recurrent_kernel)
    )
    biases = np.split(cell.bias.numpy(), 4) if cell.use_bias else [0] * 4
    driven = [ops.rows(ops.plus(ops.times(x, k), b)) for k, b in zip(kernels, biases, strict=True)]
    weights = [ops.data(kernel.T) for kernel in recurrent]
    gate, squash = activation_of(cell.recurrent_activation), activation_of(cell.activation)
    if mask:
        spread = ops.times(mask, np.ones((1, units)))
        takes, keeps = ops.rows(spread), ops.rows(ops.plus(ops.scaled(spread, -1), 1))
    outputs = []
    for step in range(x.dims[0])[:: -1 if layer.go_backwards else 1]:
        enter, forget, candidate, emit = (
            ops.activate(ops.plus(rows[step], ops.product(hidden, w)), activation)
            for rows, w, activation in zip(driven, weights, (gate, gate, squash, gate), strict=True)
        )
        stored = ops.plus(ops.scaled(forget, memory), ops.scaled(enter, candidate))
        shown = ops.scaled(emit, ops.activate(stored, squash))
        before = zeros if layer.zero_output_for_mask else output
        hidden, memory, output = (
            ops.plus(ops.scaled(new, takes[step]), ops.scaled(old, keeps[step])) if mask else new
            for new, old in ((shown, hidden), (stored, memory), (shown, before))
        )
        outputs.append(output)
    result = ops.join(outputs) if layer.return_sequences else output
    return [result, hidden, memory] if layer.return_state else [result]


def additive_attention(
    ops: Operations, layer: Any, inputs: Sequence[Value], masks: Sequence[Value | None]
) -> Value:
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = (*masks, None, None)[:2]
    steps, width = key.dims
    scale = layer.scale.numpy() if layer.use_scale else np.ones(width)
    summing, rows = ops.data(scale[None]), []
    for row in ops.rows(query):
        energies = ops.activate(ops.plus(ops.join([row] * steps), key), {"activation": "Tanh"})
        rows.append(ops.product(summing, energies))
    scores = ops.join(rows)
    if value_mask:
        valid = ops.product(ops.data(np.ones((query.dims[0], 1))), value_mask)
        scores = ops.plus(scores, ops.scaled(ops.plus(valid, -1), _MASKED_BY[ops.backend]))
    # A row that is masked throughout lies far below zero, and must be raised before its softmax.
    bounded = not value_mask and np.abs(scale).sum() < _LARGEST_SAFE_LOGIT
    transposed = ops.product(ops.data(np.eye(value.dims[1])), value)
    context = ops.product(ops.softmax(scores, bounded), transposed)
    if query_mask:
        return ops.scaled(context, ops.times(query_mask, np.ones((1, value.dims[1]))))
    return context
