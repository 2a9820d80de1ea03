"""The benchmark: a plan as a real pipeline, beside the unsplit model on the same cores."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from partitioner.data import samples
from partitioner.execution.benchmark import report
from partitioner.execution.benchmark.contenders import (
    pipeline_contender,
    stronger_baselines,
    unsplit_contender,
)
from partitioner.execution.benchmark.driver import Percentiles
from partitioner.execution.benchmark.measure import Contender, measure
from partitioner.execution.benchmark.trace import write_trace
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.cores import available_cores, cores_of, period
from partitioner.execution.model import Model
from partitioner.files import PathLike
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses, require_shapes
from partitioner.operations.base import BatchSize, OnPlan
from partitioner.operations.profile import settle_auto
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.spec import (
    ONE_OR_MORE,
    JobLimit,
    Role,
    Writes,
    invalid,
    option,
)
from partitioner.targets.availability import require_supported

MOST_SECONDS = 600.0


class Spec(OnPlan):
    """Measure the pipeline beside the unsplit model."""

    command = "bench"
    runs_pipeline = True

    plan: Annotated[Plan | None, SkipValidation, Role.PYTHON_ONLY] = Field(
        default=None, kw_only=False
    )
    batch_size: Annotated[
        int | None, option("Batch size", "Else 1, or what the model fixes.", ge=1), JobLimit(65536)
    ] = None
    seconds: Annotated[float, option("Seconds at full load")] = 5.0
    baselines: Annotated[Literal["all", "unsplit"], option("Compare with")] = "all"
    sweep: Annotated[
        Sequence[BatchSize], ONE_OR_MORE, option("Further batch sizes"), JobLimit(65536, count=12)
    ] = ()
    trace: Annotated[
        PathLike | None,
        SkipValidation,
        option("Trace", "Write the timeline for Perfetto."),
        Writes("trace.json"),
    ] = None

    def check(self, graph: Graph, plan: Plan) -> None:
        require_supported(graph, wire(graph, plan))
        require_shapes(graph)
        if not 0 < self.seconds <= MOST_SECONDS:
            raise invalid(f"`seconds` must be above 0, and up to {MOST_SECONDS:g}.")
        fixed = graph.fixed_batch
        if fixed and {*self.sweep, self.batch_size or fixed} != {fixed}:
            raise invalid(f"The model only takes batches of {fixed}. Leave the batch size out.")


class SweepPoint(TypedDict):
    name: str
    batch_size: int
    throughput: float
    latency_ms: Percentiles


class Benchmark(report.Report):
    basis: Literal["measured", "emulated"]
    batch_size: int
    input_shapes: dict[str, list[int]]
    seconds: float
    cores: int
    predicted_throughput: float
    predicted_latency_ms: float
    prediction_basis: str
    verification: Verification
    sweep: list[SweepPoint]


Result = Benchmark


def run(spec: Spec) -> Result:
    """Verify the plan's stages, then run them at full load for `seconds`, and each baseline too.

    `baselines="unsplit"` leaves out the fastest runtime and its replicas, which take a conversion
    of the whole model for each runtime. `sweep` are further batch sizes to measure briefly.
    """
    loaded, progress = spec.open()
    graph, seconds, sweep = loaded.graph, spec.seconds, spec.sweep
    plan = spec.checked_plan(graph)
    batch_size = spec.batch_size or graph.fixed_batch or 1
    feeds, modules = samples.generate(graph, batch_size), loaded.source.modules
    with (
        tempfile.TemporaryDirectory(prefix="stagecut-") as folder,
        explaining_guesses(graph),
    ):
        scratch = Path(folder)
        with progress.span(0, 0.1):
            plan = settle_auto(loaded, plan, batch_size, False, progress)
        with progress.span(0.1, 0.3):
            contenders = [
                pipeline_contender("pipeline", loaded, plan, feeds, batch_size, scratch, progress)
            ]
        with progress.span(0.3, 0.35):
            contenders.append(unsplit_contender(loaded, None, feeds, scratch, progress))
        if spec.baselines == "all":
            with progress.span(0.35, 0.6):
                contenders += stronger_baselines(
                    loaded, contenders[1], feeds, batch_size, scratch, progress
                )
        with progress.span(0.6, 0.85 if sweep else 1):
            measured = measure(contenders, feeds, batch_size, seconds, modules, progress)
        with progress.span(0.85, 1):
            swept = _sweep(loaded, contenders[:3], sorted(set(sweep)), seconds / 3, progress)
    shares = [cores_of(stage) for stage in measured["pipeline"]["stages"]]
    estimate = summarise_plan(graph, plan, batch_size, threads=[len(share) for share in shares])
    times = [
        stage["time_ms"] * len(share)
        for stage, share in zip(estimate["stages"], shares, strict=True)
    ]
    assert contenders[0].verification is not None
    result: Result = {
        "basis": "emulated" if plan.is_emulated else "measured",
        "batch_size": batch_size,
        "input_shapes": {port.name: list(feeds[port.tensor].shape) for port in graph.inputs},
        "seconds": seconds,
        "cores": len(available_cores()),
        "predicted_throughput": batch_size * 1e3 / period(times, shares),
        "predicted_latency_ms": estimate["latency_ms"],
        "prediction_basis": estimate["basis"],
        "verification": contenders[0].verification,
        "sweep": swept,
        **report.compose(contenders, measured, estimate["stages"], plan),
    }
    for note in report.notices(result, plan):
        progress.notice(note)
    if spec.trace:
        targets = [stage["target"] for stage in result["stages"]]
        write_trace(result["timeline"], targets, Path(spec.trace))
    return result


def _sweep(
    model: Model, contenders: list[Contender], sizes: list[int], seconds: float, progress: Progress
) -> list[SweepPoint]:
    points: list[SweepPoint] = []
    for number, size in enumerate(sizes):
        with progress.span(number / len(sizes), (number + 1) / len(sizes)):
            feeds = samples.generate(model.graph, size)
            results = measure(
                contenders, feeds, size, seconds, model.source.modules, progress, live=False
            )
        points += [
            {
                "name": name,
                "batch_size": size,
                "throughput": result["throughput"],
                "latency_ms": result["latency_ms"],
            }
            for name, result in results.items()
        ]
    return points
