"""A measured stage beside what was predicted for it."""

from contextlib import suppress
from typing import NotRequired, cast

from partitioner.execution.benchmark.measure import Measured
from partitioner.execution.benchmark.tally import StageRun, StageTimes
from partitioner.graph.graph import Graph
from partitioner.plan import peaks
from partitioner.plan.costs import CostModel
from partitioner.plan.footprint import StageMemory
from partitioner.plan.summary import StageEstimate
from partitioner.plan.wiring import wire


class BenchmarkStage(StageTimes):
    target: str
    predicted_ms: float
    # For `memory_above_idle_bytes`. Results without the parts below leave the runtime out of it.
    predicted_memory_bytes: int
    predicted_memory: NotRequired[StageMemory]


def beside(run: StageRun, estimate: StageEstimate) -> BenchmarkStage:
    stage = {
        "target": estimate["target"],
        **{key: value for key, value in run.items() if key != "trace"},
        "predicted_ms": estimate["time_ms"] or 0.0,
        "predicted_memory_bytes": estimate["memory"]["above_idle_bytes"],
        "predicted_memory": estimate["memory"],
    }
    return cast(BenchmarkStage, stage)


def remember_peaks(graph: Graph, pipeline: Measured, batch_size: int) -> None:
    """For later estimates of the same stages. Other load does not change a process's memory."""
    costs, stages = CostModel(graph, batch_size), wire(graph, pipeline.contender.plan)
    for stage, ran in zip(stages, pipeline.stages, strict=True):
        above = ran["memory_above_idle_bytes"]
        peak, rows = (above, ran["peak_memory_bytes"] - above), graph.columns.rows(stage.nodes)
        # The result matters more than a cache that cannot be written.
        with suppress(OSError):
            peaks.keep(costs, stage.target, rows, pipeline.contender.window, peak)
