"""Small ONNX files from text, and ONNX Runtime's own answers for them."""

import onnx
import onnxruntime

from tests.support.models import noise

CHAIN = """
chain (float[N, 4] x) => (float[N, 4] y) {
    a = MatMul(x, w)
    b = Relu(a)
    c = MatMul(b, w)
    y = Tanh(c)
}"""


def onnx_model(text, opset=21, **weights):
    """It has the weight `w`, of 4 x 4, unless others are given."""
    imports = f'["" : {opset}, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {text}")
    for name, values in (weights or {"w": noise(4, 4)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def onnx_file(folder, text=CHAIN, **weights):
    onnx.save_model(onnx_model(text, **weights), folder / "model.onnx")
    return folder / "model.onnx"


def runtime_outputs(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)
