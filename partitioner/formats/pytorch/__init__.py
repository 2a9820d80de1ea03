"""PyTorch modules, which become ONNX files. torch only converts, and never runs a stage."""
