"""A measured stage beside what was predicted for it."""

from typing import cast

from partitioner.execution.benchmark.tally import StageRun, StageTimes
from partitioner.plan.summary import StageEstimate


class BenchmarkStage(StageTimes):
    target: str
    predicted_ms: float
    predicted_memory_bytes: int


def beside(run: StageRun, estimate: StageEstimate) -> BenchmarkStage:
    stage = {
        "target": estimate["target"],
        **{key: value for key, value in run.items() if key != "trace"},
        "predicted_ms": estimate["time_ms"] or 0.0,
        "predicted_memory_bytes": estimate["memory_bytes"],
    }
    return cast(BenchmarkStage, stage)
