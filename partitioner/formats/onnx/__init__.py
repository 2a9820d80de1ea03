"""ONNX models, cut natively."""
