"""Whether a deployment's stages fit on this computer."""

import math

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import Manifest, StageEntry, machine_of
from partitioner.execution.processes.task import TENSORFLOW
from partitioner.graph.graph import dtype_bytes
from partitioner.runtime.generation.generator import planned_load
from partitioner.wording import byte_size

# Roughly what a process holds before it loads a stage.
_PROCESS_BYTES, _TENSORFLOW_BYTES = 100 * 10**6, 300 * 10**6


def needed_bytes(manifest: Manifest, context: int | None, streams: int | None) -> int:
    """The least: weights, processes, and full caches. Unless streams were asked for, one's."""
    local = [stage for stage in manifest["stages"] if not machine_of(stage).is_remote]
    tokens = 0
    if generation := manifest.get("generation"):
        context, _ = planned_load(generation, context, streams)
        tokens = context * (streams or generation["streams"] or 1)
    return _PROCESS_BYTES + sum(
        (_TENSORFLOW_BYTES if stage["engine"] == TENSORFLOW else _PROCESS_BYTES)
        + stage["bytes"]
        + tokens * _bytes_a_token(manifest, stage)
        for stage in local
    )


def _bytes_a_token(manifest: Manifest, stage: StageEntry) -> int:
    return sum(
        math.prod(size for axis, size in enumerate(entry["shape"]) if axis != entry["axis"])
        * dtype_bytes(manifest["tensors"][entry["input"]]["dtype"])
        for entry in manifest.get("state", ())
        if entry["axis"] is not None and entry["output"] in stage["outputs"]
    )


def shortage(manifest: Manifest, needed: int, free: int) -> StagecutError:
    lower = ", lower `context` or `streams`" if "generation" in manifest else ""
    return StagecutError(
        "out_of_memory",
        f"Its stages need about {byte_size(needed)} on the worker's computer, and "
        f"{byte_size(max(0, free))} is free. Stop another deployment{lower}, or put stages on "
        "other machines.",
    )
