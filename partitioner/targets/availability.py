"""Whether this machine can run a target, found without loading a framework."""

import ctypes
import functools
import importlib.metadata
import importlib.util
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some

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


def why_unavailable(target: Runtime) -> str | None:
    if target.name in _elsewhere.get():
        return None
    if target.name == "ethos-u" and importlib.util.find_spec("ethosu") is None:
        return "Arm's compiler Vela is not installed; it comes with the extra stagecut[ethos-u]"
    if target.device != "gpu":
        return None
    if not any(Path(device).exists() for device in _GPU_DEVICES):
        return "this machine has no NVIDIA GPU"
    if target.backend == "tensorrt":
        return _why_no_tensorrt()
    if not _has_library("nvidia-cuda-runtime-cu12", "libcudart.so.12"):
        return "CUDA 12 is not installed; it comes with the extra stagecut[gpu]"
    return None


def _why_no_tensorrt() -> str | None:
    if not _has_library("tensorrt-cu13-libs", "libnvinfer.so.10"):
        return "TensorRT 10 is not installed; it comes with the extra stagecut[tensorrt]"
    if not _onnxruntime_is_gpu_build():
        return (
            "ONNX Runtime is the CPU build; install onnxruntime-gpu over it, with pip's "
            "--force-reinstall --no-deps"
        )
    return None


@functools.cache
def _has_library(package: str, system_library: str) -> bool:
    if any(importlib.metadata.distributions(name=package)):
        return True
    try:
        ctypes.CDLL(system_library)
    except OSError:
        return False
    return True


def _onnxruntime_is_gpu_build() -> bool:
    """Both packages own the same files, so the one that was installed last counts."""
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None:
        return False
    build_info = Path(str(spec.origin)).parent / "capi/build_and_package_info.py"
    return build_info.exists() and "onnxruntime-gpu" in build_info.read_text()


def require_available(name: str, allow_auto: bool = True) -> runtimes.Runtime:
    target = runtimes.get(name)
    reason = why_unavailable(target)
    if reason or (name == runtimes.AUTO and not allow_auto):
        raise StagecutError(
            "unsupported_on_target",
            f"'{name}' cannot be used here: {reason or 'it is no one runtime'}. "
            "Choose another target.",
        )
    return target


def require_supported(graph: Graph, stages: Sequence[WiredStage]) -> None:
    """Refuse, before any work starts, a model or a target that cannot run."""
    graph.require_runnable()
    for stage in stages:
        remote = stage.machine.resource
        target = runtimes.get(stage.runtime) if remote else require_available(stage.runtime)
        for reason, nodes in target.obstacles(graph, stage.nodes).items():
            raise StagecutError(
                "unsupported_on_target",
                f"Stage {stage.index + 1} cannot run on {target.label} because of "
                f"{name_some(nodes)}: {reason}. Choose another target for that stage.",
                {"nodes": nodes, "stage": stage.index},
            )
