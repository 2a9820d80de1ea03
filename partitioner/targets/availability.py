"""Whether this machine can run a target, found without loading a framework."""

import importlib.util
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from partitioner.targets import Target

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
_elsewhere: ContextVar[Collection[str]] = ContextVar("targets that others run", default=())


@contextmanager
def offered_elsewhere(names: Collection[str]) -> Iterator[None]:
    """For checking work that another machine will do: its targets count as available."""
    token = _elsewhere.set(names)
    try:
        yield
    finally:
        _elsewhere.reset(token)


def why_unavailable(target: Target) -> str | None:
    if target.name in _elsewhere.get():
        return None
    if target.name == "ethos-u" and importlib.util.find_spec("ethosu") is None:
        return "Arm's compiler Vela is not installed; it comes with the extra stagecut[ethos-u]"
    if target.runtime == "tensorrt" and not _has_tensorrt_provider():
        return "ONNX Runtime's TensorRT provider is not installed; it comes with onnxruntime-gpu"
    if target.device == "gpu" and not any(Path(device).exists() for device in _GPU_DEVICES):
        return "this machine has no NVIDIA GPU"
    return None


def _has_tensorrt_provider() -> bool:
    spec = importlib.util.find_spec("onnxruntime")
    return spec is not None and any(Path(str(spec.origin)).parent.glob("capi/*providers_tensorrt*"))
