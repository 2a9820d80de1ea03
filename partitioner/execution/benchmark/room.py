"""Whether a contender fits in memory, by an estimate that is made before it starts."""

import math
from collections.abc import Sequence
from dataclasses import replace

from typing_extensions import TypedDict

from partitioner.errors import StagecutError
from partitioner.execution.headroom import Headroom, headroom
from partitioner.execution.workload import Workload
from partitioner.graph.graph import Graph
from partitioner.graph.traits import TRACEABLE
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import WiredStage, wire
from partitioner.wording import byte_size

# For the error of a process's estimate.
_MARGIN = 1.15
# Rounded up from measured peaks, for processes that are no single stage, such as a profile's.
IDLE_BYTES, _WEIGHT_COPIES, TENSOR_COPIES = 100 * 1024**2, 1.4, 3
_TENSORFLOW_IDLE_BYTES, _TENSORFLOW_COPIES = 300 * 1024**2, 2.5
# Converting a whole TensorFlow model takes far more than running the result.
_CONVERSION_COPIES = {"litert": 9, "onnxruntime": 23}
_CONVERTED_COPIES = 2  # its file is read whole
_RELAY_BYTES = 300 * 1024**2
_LACK_OF_ROOM = ("out_of_memory", "process_died", "disk_full")


class Skipped(TypedDict):
    """A baseline without figures. It has the sizes if an estimate kept it from starting."""

    name: str
    label: str
    reason: str
    needed_bytes: int | None
    available_bytes: int | None


def weight_copies(graph: Graph, runtime: runtimes.Runtime, training: bool = False) -> float:
    """In training, the cost model has counted the further ones."""
    if training or TRACEABLE not in graph.traits.pieces:
        return _WEIGHT_COPIES
    return _TENSORFLOW_COPIES if runtime.trains else _CONVERTED_COPIES


def running_bytes(work: Workload, plan: Plan) -> list[int]:
    """For each of its processes on this machine."""
    graph = work.model.graph
    called = replace(graph, state=()) if graph.decoder else graph
    stages = zip(plan.stages, summarise_plan(called, plan, work.batch_size)["stages"], strict=True)
    here = (estimate["memory"] for stage, estimate in stages if not stage.machine.is_remote)
    return [*(round(_MARGIN * memory["process_bytes"]) for memory in here), *relay_bytes(plan)]


def relay_bytes(plan: Plan) -> list[int]:
    return [_RELAY_BYTES for stage in plan.stages if stage.machine.machine_name]


def unsplit_bytes(work: Workload, plan: Plan) -> int:
    """To write the one stage of `plan`, and then to run it."""
    (stage,), (running,) = _local(work, plan), running_bytes(work, plan)
    if TRACEABLE not in work.model.graph.traits.pieces:
        return running
    copies = _CONVERSION_COPIES.get(runtimes.get(stage.runtime).backend, 0)
    return max(running, _TENSORFLOW_IDLE_BYTES + copies * _weight_bytes(work, stage))


def require_room(work: Workload, plan: Plan) -> None:
    """The plan itself is tried unless its weights alone are too much."""
    size, free = sum(_weight_bytes(work, stage) for stage in _local(work, plan)), headroom().total
    if size > free:
        raise StagecutError(
            "out_of_memory",
            f"The stages that run on this machine have {byte_size(size)} of weights, and "
            f"{byte_size(free)} of memory is available. Choose targets with smaller weights, or "
            "put stages on other machines.",
        )


def too_large(name: str, label: str, sizes: Sequence[int], room: Headroom) -> Skipped | None:
    if sum(sizes) > room.total:
        needed, available = sum(sizes), room.total
        limit = f"{byte_size(available)} is available"
    elif max(sizes) > room.each:
        needed, available = max(sizes), int(room.each)
        limit = f"a process may take {byte_size(available)} here (ulimit)"
    else:
        return None
    rounded = math.ceil(needed / 2**20) * 2**20
    reason = f"It needs an estimated {byte_size(rounded)} of memory, and {limit}."
    return Skipped(
        name=name, label=label, reason=reason, needed_bytes=needed, available_bytes=available
    )


def lacked_room(error: StagecutError) -> bool:
    return error.code in _LACK_OF_ROOM


def lost(name: str, label: str, reason: str) -> Skipped:
    return Skipped(name=name, label=label, reason=reason, needed_bytes=None, available_bytes=None)


def why_lost(error: StagecutError) -> str:
    return {
        "out_of_memory": "It ran out of memory.",
        "process_died": "Its process died, as happens when memory runs out.",
    }.get(error.code, error.detail)


def _local(work: Workload, plan: Plan) -> list[WiredStage]:
    return [stage for stage in wire(work.model.graph, plan) if not stage.machine.is_remote]


def _weight_bytes(work: Workload, stage: WiredStage) -> int:
    graph = work.model.graph
    return runtimes.get(stage.runtime).weight_bytes(graph, map(graph.node, stage.nodes))
