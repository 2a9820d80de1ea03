"""The benchmark: a plan as a real pipeline, beside the unsplit model on the same cores."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner.bundle import samples
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.model import Model, PathLike, load
from partitioner.pipeline import report
from partitioner.pipeline.contenders import (
    pipeline_contender,
    stronger_baselines,
    unsplit_contender,
)
from partitioner.pipeline.cores import available_cores, cores_of, period
from partitioner.pipeline.measure import Contender, measure
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import require_supported, wire
from partitioner.progress import Progress
from partitioner.tuning.profile import settle_auto

DEFAULT_SECONDS = 5.0
MOST_SECONDS = 600.0
BASELINES = ("all", "unsplit")


def benchmark(
    model: Model | PathLike | Any,
    plan: Plan | None = None,
    *,
    batch_size: int | None = None,
    seconds: float = DEFAULT_SECONDS,
    baselines: str = "all",
    sweep: Sequence[int] = (),
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Verify the plan's stages, then run them at full load for `seconds`, and each baseline too.

    `baselines="unsplit"` leaves out the fastest runtime and its replicas, which take a conversion
    of the whole model for each runtime. `sweep` are further batch sizes to measure briefly.
    """
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    plan = (plan or Plan.from_markers(graph)).checked(graph)
    batch_size = check_benchmark(graph, plan, batch_size, seconds, baselines, sweep)
    feeds, modules = samples.generate(graph, batch_size), loaded.source.modules
    with (
        tempfile.TemporaryDirectory(prefix="stagecut-") as folder,
        samples.explaining_guesses(graph),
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
        if baselines == "all":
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
    result = {
        "basis": "emulated" if plan.is_emulated else "measured",
        "batch_size": batch_size,
        "input_shapes": {port.name: list(feeds[port.tensor].shape) for port in graph.inputs},
        "seconds": seconds,
        "cores": len(available_cores()),
        "predicted_throughput": batch_size * 1e3 / period(times, shares),
        "predicted_latency_ms": estimate["latency_ms"],
        "prediction_basis": estimate["basis"],
        "verification": contenders[0].manifest["verification"],
        "sweep": swept,
        **report.compose(contenders, measured, estimate["stages"], plan),
    }
    for note in report.notices(result, plan):
        progress.notice(note)
    return result


def _sweep(
    model: Model, contenders: list[Contender], sizes: list[int], seconds: float, progress: Progress
) -> list[dict[str, Any]]:
    points = []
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
                **{k: result[k] for k in ("throughput", "latency_ms")},
            }
            for name, result in results.items()
        ]
    return points


def check_benchmark(
    graph: Graph,
    plan: Plan,
    batch_size: int | None = None,
    seconds: float = DEFAULT_SECONDS,
    baselines: str = "all",
    sweep: Sequence[int] = (),
) -> int:
    """Refuse what cannot be measured, and return the batch size to use."""
    require_supported(graph, wire(graph, plan))
    samples.require_shapes(graph)
    sizes, fixed = [*sweep, *([] if batch_size is None else [batch_size])], graph.fixed_batch
    if not 0 < seconds <= MOST_SECONDS or min(sizes, default=1) < 1 or baselines not in BASELINES:
        raise StagecutError(
            "invalid_parameter",
            f"A benchmark takes batch sizes of 1 or more, up to {MOST_SECONDS:g} seconds, and the "
            "baselines 'all' or 'unsplit'.",
        )
    if fixed and set(sizes) - {fixed}:
        raise StagecutError(
            "invalid_parameter",
            f"The model only takes batches of {fixed}. Leave the batch size out.",
        )
    return batch_size or fixed or 1
