"""An ONNX model of two files, as torch writes them."""

import onnx

from tests.support.models import noise
from tests.support.onnx_models import onnx_model


def with_data_file(path, width=32):
    ports = f"(float[N, {width}] x) => (float[N, 4] y)"
    text = f"net {ports} {{ hidden = MatMul(x, first) y = MatMul(hidden, second) }}"
    model = onnx_model(text, first=noise(width, width), second=noise(width, 4))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_model(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path
