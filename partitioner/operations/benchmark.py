"""The benchmark: a plan as a real pipeline, beside the unsplit model on the same cores."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal, NotRequired, cast

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from partitioner.data.sampling import are_arrays, batch_of
from partitioner.execution.benchmark import contenders, estimating, report, trust
from partitioner.execution.benchmark.contest import contest
from partitioner.execution.benchmark.driver import Percentiles
from partitioner.execution.benchmark.generation import contest as generating
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import stages_at_once
from partitioner.execution.benchmark.generation.predicted import estimate_for
from partitioner.execution.benchmark.heats import measure_in_heats
from partitioner.execution.benchmark.measure import Contender, Measured
from partitioner.execution.benchmark.predicted import remember_peaks
from partitioner.execution.benchmark.rivals import FASTEST, UNSPLIT
from partitioner.execution.benchmark.trace import write_trace
from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.model import Model
from partitioner.execution.workload import Workload, workload
from partitioner.files import PathLike
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses
from partitioner.graph.stored import SampleKind
from partitioner.operations.base import BatchSize, Conversations, OnPlan, Sampled, Spending
from partitioner.operations.settling import settle
from partitioner.plan.plan import Plan
from partitioner.plan.summary import Estimate
from partitioner.plan.wiring import wire
from partitioner.runtime.cores import available_cores
from partitioner.spec import ONE_OR_MORE, JobLimit, Role, Writes, invalid, option
from partitioner.targets.availability import require_machines, require_supported

MOST_SECONDS = 600.0


class Spec(Spending, Conversations, OnPlan, Sampled):
    """Measure the pipeline beside the unsplit model."""

    command = "bench"
    runs_pipeline = True

    plan: Annotated[Plan | None, SkipValidation, Role.PYTHON_ONLY] = Field(
        default=None, kw_only=False
    )
    batch_size: Annotated[
        int | None,
        option("Batch size", "Samples in a call. By default 1, or what the model fixes.", ge=1),
        JobLimit(65536),
    ] = None
    seconds: Annotated[float, option("Seconds at full load")] = 5.0
    baselines: Annotated[
        Literal["all", "unsplit"],
        option("Compare with", "Every runtime and replicas, or only the unsplit model."),
    ] = "all"
    remeasure: Annotated[
        bool,
        option("Measure every baseline again", "Also those that were far behind last time."),
    ] = False
    sweep: Annotated[
        Sequence[BatchSize], ONE_OR_MORE, option("Further batch sizes"), JobLimit(65536, count=12)
    ] = ()
    prompt_tokens: Annotated[
        int | None,
        option(
            "Prompt tokens", "In each stream's prompt, for a language model. By default 64.", ge=1
        ),
        JobLimit(32768),
    ] = None
    new_tokens: Annotated[
        int | None,
        option("New tokens", "How many each stream generates. By default 64.", ge=2),
        JobLimit(4096),
    ] = None
    trace: Annotated[
        PathLike | None,
        SkipValidation,
        option("Trace", "Write the timeline for Perfetto."),
        Writes("trace.json"),
    ] = None

    def check(self, graph: Graph, plan: Plan) -> None:
        require_supported(graph, wire(graph, plan))
        require_machines(wire(graph, plan))
        self.require_shapes(graph)
        if not 0 < self.seconds <= MOST_SECONDS:
            raise invalid(f"`seconds` must be above 0, and up to {MOST_SECONDS:g}.")
        fixed = graph.fixed_batch
        if fixed and {*self.sweep, self.batch_size or fixed} != {fixed}:
            raise invalid(f"The model only takes batches of {fixed}. Leave the batch size out.")
        self.check_conversations(graph)
        if (self.prompt_tokens or self.new_tokens) and not graph.decoder:
            raise invalid(
                f"'{graph.name}' is not a language model with caches. Leave out `prompt_tokens` "
                "and `new_tokens`."
            )
        if self.asks_to_generate:
            if self.batch_size or self.sweep:
                raise invalid(
                    "`batch_size` and `sweep` time single calls, and not generation. Leave them "
                    "out, and give `streams` for several conversations at once."
                )
            self._load(graph)

    @property
    def asks_to_generate(self) -> bool:
        return any((self.prompt_tokens, self.new_tokens, self.streams, self.context))

    def _load(self, graph: Graph) -> Load:
        return Load.of(graph, self.prompt_tokens, self.new_tokens, self.streams, self.context)

    def load_for(self, model: Model) -> Load | None:
        """A language model generates, unless batches or arrays say what to call it with."""
        has_arrays = model.samples and are_arrays(model.samples.origin)
        is_called = self.batch_size or self.sweep or has_arrays or not model.graph.decoder
        return self._load(model.graph) if self.asks_to_generate or not is_called else None


class SweepPoint(TypedDict):
    name: str
    batch_size: int
    throughput: float
    latency_ms: Percentiles


class Generated(TypedDict):
    """Memory is measured and predicted for `streams` caches that are full to `context`."""

    prompt_tokens: int
    new_tokens: int
    streams: int
    context: int


class Benchmark(report.Report):
    """With `generation`, a sample is a new token, and `batch_size` is the number of streams."""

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
    generation: NotRequired[Generated]
    precision: NotRequired[PrecisionChoice]


Result = Benchmark


def run(spec: Spec) -> Result:
    """Verify the plan's stages, then run them at full load for `seconds`, in turns with baselines.

    The pipeline's own figure comes first, as an event of the type `figure`. Figures from a busy
    machine are not `trusted`, and the `warning` says why. `gains` tell the runtime's part of the
    speed-up from the cut's.

    `baselines="unsplit"` leaves out the fastest runtime and its replicas. A runtime that was far
    behind in an earlier benchmark keeps that figure, unless `remeasure` is set. `sweep` are further
    batch sizes to measure briefly.

    With `max_error`, stages on `auto` may compute in bfloat16 or int8, and a plan whose outputs are
    further off than that is refused.

    A stage with `machine=NAME` runs there, behind the server that a deployment would have.

    A baseline that does not fit in memory is in `skipped_baselines`, with the reason. Without the
    unsplit model, `speedup` is None.

    A language model generates `new_tokens` after seeded prompts of `prompt_tokens`, in 1, 2, 4 and
    up to `streams` conversations at once, beside the unsplit model in the same precision. With a
    `context`, its caches are then filled that far, for the memory. Given a batch size or arrays, it
    is called like any other model.
    """
    loaded, progress = spec.open()
    graph = loaded.graph
    plan, load = spec.checked_plan(graph), spec.load_for(loaded)
    batch_size = spec.batch_size or graph.fixed_batch or 1
    feeds = batch_of(loaded, batch_size)
    with workload(loaded, feeds, batch_size, progress) as work, explaining_guesses(graph):
        with progress.span(0, 0.2):
            settled = settle(loaded, plan, spec, batch_size, progress)
        plan, work = settled.plan, replace(work, model=settled.model)
        if load:
            generating.require_room(graph, plan, load)
        with progress.span(0.2, 0.3):
            pipeline = contenders.pipeline_contender(work, "pipeline", plan)
        if load and "generation" not in pipeline.manifest:  # a notice has said why
            if spec.asks_to_generate:
                raise invalid(
                    f"These stages cannot generate. {' '.join(pipeline.notes)} To time single "
                    "calls, leave out `prompt_tokens`, `new_tokens`, `streams` and `context`."
                )
            load = None
        with progress.span(0.3, 1):
            result = (
                _generating(spec, work, pipeline, load) if load else _calling(spec, work, pipeline)
            )
    if settled.precision:
        result["precision"] = settled.precision
    for note in report.notices(result, plan, stages_at_once(plan, load.streams) if load else None):
        progress.notice(note)
    if spec.trace:
        targets = [stage["target"] for stage in result["stages"]]
        write_trace(result["timeline"], targets, Path(spec.trace))
    return result


def _calling(spec: Spec, work: Workload, pipeline: Contender) -> Result:
    graph, progress, batch_size = work.model.graph, work.progress, work.batch_size
    if "generation" in pipeline.manifest:
        progress.notice(
            "This times single calls, as a batch size or arrays were given. To time generation, "
            "give `new_tokens` and no batch size."
        )
    with progress.span(0, 0.8 if spec.sweep else 1):
        may_reuse = not (spec.remeasure or spec.sweep)
        found = contest(work, pipeline, spec.seconds, spec.baselines == "all", may_reuse)
    with progress.span(0.8, 1):
        single = [other for other in found.finalists if other.name in (UNSPLIT, FASTEST)]
        swept = _sweep(work, pipeline, single, sorted(set(spec.sweep)), spec.seconds / 3)
    estimate = estimating.as_it_ran(graph, found.pipeline, batch_size)
    compared = report.compose(found.pipeline, found.baselines, found.skipped, estimate["stages"])
    remember_peaks(graph, found.pipeline, batch_size)
    if compared["trusted"]:
        estimating.learn(graph, found.pipeline, estimate)
    return {**_result(spec, work, found.pipeline, compared, estimate), "sweep": swept}


def _generating(spec: Spec, work: Workload, pipeline: Contender, load: Load) -> Result:
    graph, plan = work.model.graph, pipeline.plan
    at_once = stages_at_once(plan, load.streams)
    found = generating.contest(work, pipeline, load, spec.seconds)
    measured = found.pipeline
    estimate = estimate_for(graph, plan, load, [stage["threads"] for stage in measured.stages])
    compared = report.compose(measured, found.baselines, found.skipped, estimate["stages"], at_once)
    if compared["trusted"]:
        estimating.learn(graph, measured, estimate)
    assert graph.decoder is not None
    tokens = next(port.name for port in graph.inputs if port.tensor == graph.decoder.tokens)
    return {
        **_result(spec, work, measured, compared, estimate),
        "sample_kind": "generated",
        "batch_size": load.streams,
        "input_shapes": {tokens: [load.streams, load.prompt_tokens]},
        "generation": cast(Generated, asdict(load)),
    }


def _result(
    spec: Spec,
    work: Workload,
    pipeline: Measured,
    compared: report.Report,
    estimate: Estimate,
) -> Result:
    graph, contender = work.model.graph, pipeline.contender
    assert contender.verification is not None
    result = {
        "basis": "emulated" if contender.plan.is_emulated else "measured",
        "sample_kind": graph.sample_kind,
        "batch_size": work.batch_size,
        "input_shapes": {port.name: list(work.feeds[port.tensor].shape) for port in graph.inputs},
        "seconds": spec.seconds,
        "cores": len(available_cores()),
        "predicted_throughput": estimate["throughput"] or 0.0,
        "predicted_latency_ms": estimate["latency_ms"] or 0.0,
        "prediction_basis": estimate["basis"],
        "verification": contender.verification,
        "sweep": [],
        **compared,
    }
    return cast(Result, result)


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
        if warning := trust.warning([(pipeline.label, results[0].figures)]):
            work.progress.notice(f"For batches of {size}: {warning}")
        for label, reason in {other["label"]: other["reason"] for other in skipped}.items():
            work.progress.notice(f"For batches of {size}, {label} was skipped. {reason}")
    return points
