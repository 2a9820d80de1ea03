"""Whether this machine can run a target, found without loading a framework."""

import importlib.util
from pathlib import Path

from partitioner.targets import Target

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")


def why_unavailable(target: Target) -> str | None:
    if target.runtime == "tensorrt" and not _has_tensorrt_provider():
        return "ONNX Runtime's TensorRT provider is not installed; it comes with onnxruntime-gpu"
    if target.device == "gpu" and not any(Path(device).exists() for device in _GPU_DEVICES):
        return "this machine has no NVIDIA GPU"
    return None


def _has_tensorrt_provider() -> bool:
    spec = importlib.util.find_spec("onnxruntime")
    return spec is not None and any(Path(str(spec.origin)).parent.glob("capi/*providers_tensorrt*"))
