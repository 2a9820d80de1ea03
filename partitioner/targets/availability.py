"""Whether this machine can run a runtime, found without loading a framework."""

import ctypes
import functools
import importlib.metadata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan import joined, runtimes
from partitioner.plan.machine import Machine
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import WiredStage
from partitioner.wording import name_some

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
_elsewhere: ContextVar[Collection[str]] = ContextVar("runtimes that others run", default=())


@contextmanager
def offered_elsewhere(names: Collection[str]) -> Iterator[None]:
    """For checking work that another machine will do: its runtimes count as available."""
    token = _elsewhere.set(names)
    try:
        yield
    finally:
        _elsewhere.reset(token)


def why_unavailable(runtime: Runtime) -> str | None:
    if runtime.name in _elsewhere.get():
        return None
    if runtime.device == "gpu" and not any(Path(device).exists() for device in _GPU_DEVICES):
        return "this machine has no NVIDIA GPU"
    return runtime.why_missing() if runtime.why_missing else None


@functools.cache
def has_library(package: str, system_library: str) -> bool:
    if any(importlib.metadata.distributions(name=package)):
        return True
    try:
        ctypes.CDLL(system_library)
    except OSError:
        return False
    return True


def require_available(name: str, allow_auto: bool = True) -> Runtime:
    runtime = runtimes.get(name)
    reason = why_unavailable(runtime)
    if reason or (name == runtimes.AUTO and not allow_auto):
        raise StagecutError(
            "unsupported_on_target",
            f"'{name}' cannot be used here: {reason or 'it is no one runtime'}. "
            "Choose another target.",
        )
    return runtime


def require_on_machine(machine: Machine, name: str) -> None:
    """That a joined machine is online, and has this runtime."""
    if not machine.machine_name:
        return
    offered = joined.require_online(machine.machine_name).runtimes
    if name not in offered:
        raise StagecutError(
            "unsupported_on_target",
            f"The machine '{machine.machine_name}' cannot run '{name}'. It has "
            f"{name_some(offered, 20) or 'no runtime'}. Choose one of those, or install "
            f"{runtimes.get(name).label} there and run its join line again.",
        )


def require_supported(graph: Graph, stages: Sequence[WiredStage]) -> None:
    """Refuse, before any work starts, a model or a target that cannot run."""
    graph.require_runnable()
    for stage in stages:
        remote = stage.machine.resource
        runtime = runtimes.get(stage.runtime) if remote else require_available(stage.runtime)
        for reason, nodes in runtime.obstacles(graph, stage.nodes).items():
            raise StagecutError(
                "unsupported_on_target",
                f"Stage {stage.index + 1} cannot run on {runtime.label} because of "
                f"{name_some(nodes)}: {reason}. Choose another target for that stage.",
                {"nodes": nodes, "stage": stage.index},
            )
