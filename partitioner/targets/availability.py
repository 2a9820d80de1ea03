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
            f"'{name}' cannot be used here: {reason or 'it does not name a single runtime'}. "
            "Choose another target.",
        )
    return runtime


def require_on_machine(machine: Machine, name: str, training: bool = False) -> None:
    """That a joined machine is online, and has this runtime."""
    if not machine.machine_name:
        return
    offered, runtime = joined.require_online(machine.machine_name).runtimes, runtimes.get(name)
    if name in (*offered, runtimes.AUTO):
        return
    if training:
        remedy = "To train, it needs this version of stagecut[cluster] in the Python that joins."
    elif runtime.emulated:
        remedy = f"{runtime.label} is only emulated, so leave the machine out."
    elif runtime.device == "gpu":
        remedy = f"Choose one of those, or a machine with a GPU for {runtime.label}."
    elif runtime.precision == "bfloat16" and runtime.backend in offered:
        remedy = "Choose one of those, or a machine whose processor has bfloat16 instructions."
    elif runtime.backend == "tensorflow":
        remedy = "Choose one of those, or run its join line again with --tensorflow."
    else:
        remedy = f"Choose one of those, or install {runtime.label} there and join it again."
    raise StagecutError(
        "unsupported_on_target",
        f"The machine '{machine.machine_name}' cannot run '{name}'. It has "
        f"{name_some(offered, 20) or 'no runtime'}. {remedy}",
    )


def require_machines(stages: Sequence[WiredStage], training: bool = False) -> None:
    """For a job that runs the stages where they belong. Splitting needs no machine."""
    machines = [stage.machine for stage in stages]
    if any(m.machine_name for m in machines) and any(m.resource for m in machines):
        raise StagecutError(
            "invalid_target",
            "Some stages name a joined machine, and others a Ray resource. A job runs on one "
            "cluster, so use only one of the two.",
        )
    for stage in stages:
        require_on_machine(stage.machine, stage.runtime, training)


def require_supported(graph: Graph, stages: Sequence[WiredStage]) -> None:
    """Refuse, before any work starts, a model or a target that cannot run."""
    graph.require_runnable()
    for stage in stages:
        remote = stage.machine.is_remote
        runtime = runtimes.get(stage.runtime) if remote else require_available(stage.runtime)
        for reason, nodes in runtime.obstacles(graph, stage.nodes).items():
            raise StagecutError(
                "unsupported_on_target",
                f"Stage {stage.index + 1} cannot run on {runtime.label} because of "
                f"{name_some(nodes)}: {reason}. Choose another target for that stage.",
                {"nodes": nodes, "stage": stage.index},
            )
