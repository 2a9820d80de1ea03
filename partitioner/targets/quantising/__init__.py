"""Smaller weights for ONNX Runtime. Only `sizes` may be imported outside a child process."""
