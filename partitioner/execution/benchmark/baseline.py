"""The unsplit model's figures, and how a speed-up over it comes about."""

from collections.abc import Mapping
from typing import NotRequired, cast

from typing_extensions import TypedDict

from partitioner.execution.benchmark.driver import Measurements
from partitioner.execution.benchmark.measure import Measured
from partitioner.execution.benchmark.rivals import SAME_PRECISION, SAME_RUNTIME, UNSPLIT
from partitioner.execution.memory import MemoryUse
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan


class Baseline(Measurements, MemoryUse):
    """Its memory is that of all its processes.

    It `took_turns` with the pipeline, unless the two did not fit in memory together, or its figures
    are an earlier benchmark's, `measured_at` that time. One that is the `same_as` another, by name,
    repeats that one's figures.
    """

    name: str
    label: str
    target: str
    # Absent from results of version 0.1.0.
    took_turns: NotRequired[bool]
    measured_at: NotRequired[str]
    same_as: NotRequired[str]


class Gains(TypedDict):
    """Their product is the speed-up.

    `runtime` is the unsplit model on `runtime_target`, the best of the stages' runtimes in float32,
    over the format's own. `precision` is what `precision_target` adds to that, still unsplit. The
    `cut` is the rest.
    """

    runtime: float
    runtime_target: str
    precision: float | None
    precision_target: str | None
    cut: float


def baseline_of(measured: Measured) -> Baseline:
    contender, processes = measured.contender, measured.stages
    baseline = {
        "name": contender.name,
        "label": contender.label,
        "target": contender.target,
        "took_turns": measured.took_turns,
        **measured.figures,
        "peak_memory_bytes": sum(stage["peak_memory_bytes"] for stage in processes),
        "memory_above_idle_bytes": sum(stage["memory_above_idle_bytes"] for stage in processes),
    }
    return cast(Baseline, baseline)


def gains_of(throughput: float, plan: Plan, baselines: Mapping[str, Baseline]) -> Gains | None:
    """None unless all was measured that keeps the cut from getting another's credit."""
    if UNSPLIT not in baselines or len(plan.stages) == 1:
        return None
    targets, unsplit = {str(stage.target) for stage in plan.stages}, baselines[UNSPLIT]
    exact, lowered = baselines.get(SAME_RUNTIME), baselines.get(SAME_PRECISION)
    is_exact = [runtimes.get(name).precision == "float32" for name in targets]
    if targets == {unsplit["target"]}:
        exact, lowered = unsplit, None
    elif exact is None or not (lowered or all(is_exact)):
        return None
    precision = lowered["throughput"] / exact["throughput"] if lowered else None
    if precision and any(is_exact):  # the best of the stages' runtimes may be one in float32
        precision = max(1.0, precision)
    return {
        "runtime": exact["throughput"] / unsplit["throughput"],
        "runtime_target": exact["target"],
        "precision": precision,
        "precision_target": lowered["target"] if lowered else None,
        "cut": throughput / exact["throughput"] / (precision or 1.0),
    }
