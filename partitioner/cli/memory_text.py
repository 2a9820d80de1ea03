"""Each stage's memory as text: what any device holds, apart from what its runtime adds."""

from collections.abc import Iterator, Sequence

from partitioner.cli.tables import table
from partitioner.execution.benchmark.predicted import BenchmarkStage
from partitioner.plan.footprint import StageMemory
from partitioner.plan.summary import StageEstimate

_PARTS = ("Weights", "Tensors", "Runtime", "Process")


def _size(size: int) -> str:
    """A microcontroller's stage is a few kilobytes."""
    return f"{size / 1e6:,.1f} MB" if size >= 999_950 else f"{size / 1e3:.1f} kB"


def _parts(memory: StageMemory) -> list[str]:
    runtime, process = memory["runtime_bytes"], _size(memory["process_bytes"])
    process += ", as benchmarked" * memory["is_measured"]
    around = [_size(runtime), process] if runtime else ["none", f"emulator: {process}"]
    return [_size(memory["weight_bytes"]), _size(memory["tensor_bytes"]), *around]


def estimated_memory_lines(stages: Sequence[StageEstimate]) -> Iterator[str]:
    if all("memory" in stage for stage in stages):
        rows = ((number, *_parts(stage["memory"])) for number, stage in enumerate(stages, 1))
        yield "Estimated memory. A microcontroller pays only for weights and tensors:"
        yield from table(("Stage", *_PARTS), rows)


def measured_memory_lines(stages: Sequence[BenchmarkStage]) -> Iterator[str]:
    rows = []
    for number, stage in enumerate(stages, 1):
        above_idle = stage["memory_above_idle_bytes"], stage["predicted_memory_bytes"]
        measured = map(_size, (stage["peak_memory_bytes"], *above_idle))
        rows.append((number, *_parts(stage["predicted_memory"]), *measured))
    yield "Memory, as predicted and as measured. A microcontroller pays only the first two:"
    yield from table(("Stage", *_PARTS, "Measured peak", "Above idle", "Predicted"), rows)
