"""A small model that hears a stream, with its state fed back by hand."""

import numpy as np
import onnxruntime

from tests.support.models import noise
from tests.support.onnx_models import onnx_file

STATE = {"memory": "kept"}
# As in real exports, the nodes that write the state come last in the graph's order.
_FILTER = """
filter (float[{0}, 4] x, float[{0}, 4] memory) => (float[{0}, 4] y, float[{0}, 4] kept) {{
    [heard] heard = MatMul(x, w)
    [recalled] recalled = MatMul(memory, w)
    [sum] sum = Add(heard, recalled)
    [cell] cell = Tanh(sum)
    [mixed] mixed = MatMul(cell, w)
    [out] y = Sigmoid(mixed)
    [fade] kept = Neg(cell)
}}"""
FRAMES = noise(6, 4)


def write_filter(folder, batch=1):
    return onnx_file(folder, _FILTER.format(batch))


def fed_back_by_hand(path, frames=FRAMES):
    session, memory, answers = onnxruntime.InferenceSession(path), np.zeros((1, 4), "float32"), []
    for frame in frames:
        y, memory = session.run(None, {"x": frame[None], "memory": memory})
        answers.append(y)
    return np.concatenate(answers)
