"""The benchmark: a plan as a real pipeline, beside the unsplit model on the same cores."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NotRequired

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import contenders, report
from partitioner.execution.benchmark.driver import Percentiles
from partitioner.execution.benchmark.heats import measure_in_heats
from partitioner.execution.benchmark.measure import Contender
from partitioner.execution.benchmark.trace import write_trace
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.cores import available_cores, cores_of, period
from partitioner.execution.workload import Workload, workload
from partitioner.files import PathLike
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses
from partitioner.graph.stored import SampleKind
from partitioner.operations.base import BatchSize, OnPlan, Sampled
from partitioner.operations.profile import settle_auto
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.spec import ONE_OR_MORE, JobLimit, Role, Writes, invalid, option
from partitioner.targets.availability import require_supported

MOST_SECONDS = 600.0


class Spec(OnPlan, Sampled):
    """Measure the pipeline beside the unsplit model."""

    command = "bench"
    runs_pipeline = True

    plan: Annotated[Plan | None, SkipValidation, Role.PYTHON_ONLY] = Field(
        default=None, kw_only=False
    )
    batch_size: Annotated[
        int | None,
        option("Batch size", "Samples in a call. Else 1, or what the model fixes.", ge=1),
        JobLimit(65536),
    ] = None
    seconds: Annotated[float, option("Seconds at full load")] = 5.0
    baselines: Annotated[
        Literal["all", "unsplit"],
        option("Compare with", "Every runtime and replicas, or only the unsplit model."),
    ] = "all"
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
        self.require_shapes(graph)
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
    # Absent from results of version 0.1.0, which rest on generated samples.
    sample_kind: NotRequired[SampleKind]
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

    A baseline that does not fit in memory is in `skipped_baselines`, with the reason. Without the
    unsplit model, `speedup` is None.
    """
    loaded, progress = spec.open()
    graph, seconds, sweep = loaded.graph, spec.seconds, spec.sweep
    plan = spec.checked_plan(graph)
    batch_size = spec.batch_size or graph.fixed_batch or 1
    feeds = batch_of(loaded, batch_size)
    with workload(loaded, feeds, batch_size, progress) as work, explaining_guesses(graph):
        with progress.span(0, 0.1):
            plan = settle_auto(loaded, plan, batch_size, False, progress)
        with progress.span(0.1, 0.3):
            pipeline = contenders.pipeline_contender(work, "pipeline", plan)
        with progress.span(0.3, 0.6):
            baselines, skipped = contenders.baselines(work, spec.baselines == "all")
        with progress.span(0.6, 0.85 if sweep else 1):
            measured, lost = measure_in_heats(work, [pipeline], baselines, seconds)
        with progress.span(0.85, 1):
            single = [m.contender for m in measured[1:] if m.contender.name != "replicas"]
            swept = _sweep(work, pipeline, single, sorted(set(sweep)), seconds / 3)
    shares = [cores_of(stage) for stage in measured[0].stages]
    estimate = summarise_plan(graph, plan, batch_size, threads=[len(share) for share in shares])
    compared = report.compose(measured, [*skipped, *lost], estimate["stages"], plan)
    loads = [s["predicted_ms"] * len(s["cores"]) for s in compared["stages"]]
    assert pipeline.verification is not None
    result: Result = {
        "basis": "emulated" if plan.is_emulated else "measured",
        "sample_kind": graph.sample_kind,
        "batch_size": batch_size,
        "input_shapes": {port.name: list(feeds[port.tensor].shape) for port in graph.inputs},
        "seconds": seconds,
        "cores": len(available_cores()),
        "predicted_throughput": batch_size * 1e3 / period(loads, shares),
        "predicted_latency_ms": estimate["latency_ms"] or 0.0,
        "prediction_basis": estimate["basis"],
        "verification": pipeline.verification,
        "sweep": swept,
        **compared,
    }
    for note in report.notices(result, plan):
        progress.notice(note)
    if spec.trace:
        targets = [stage["target"] for stage in result["stages"]]
        write_trace(result["timeline"], targets, Path(spec.trace))
    return result


def _sweep(
    work: Workload, pipeline: Contender, others: list[Contender], sizes: list[int], seconds: float
) -> list[SweepPoint]:
    points: list[SweepPoint] = []
    for number, size in enumerate(sizes):
        resized = replace(work, feeds=batch_of(work.model, size), batch_size=size)
        with work.progress.part(number, len(sizes)):
            results, skipped = measure_in_heats(resized, [pipeline], others, seconds, live=False)
        points += [
            {
                "name": measured.contender.name,
                "batch_size": size,
                "throughput": measured.figures["throughput"],
                "latency_ms": measured.figures["latency_ms"],
            }
            for measured in results
        ]
        for label, reason in {other["label"]: other["reason"] for other in skipped}.items():
            work.progress.notice(f"For batches of {size}, {label} was skipped. {reason}")
    return points
