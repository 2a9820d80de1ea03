"""The benchmark: a plan as a real pipeline, beside the unsplit model on the same cores."""

import tempfile
from pathlib import Path
from typing import Any

from partitioner import targets
from partitioner.bundle import samples
from partitioner.bundle.split import write_bundle
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.model import Model, PathLike, load
from partitioner.pipeline import report
from partitioner.pipeline.cores import available_cores, period, share_cores
from partitioner.pipeline.measure import Contender, measure
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import require_supported, wire
from partitioner.progress import Progress

DEFAULT_SECONDS = 5.0
MOST_SECONDS = 600.0


def benchmark(
    model: Model | PathLike | Any,
    plan: Plan | None = None,
    *,
    batch_size: int | None = None,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Verify the plan's stages, then run them at full load for `seconds`, and the baseline too."""
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    plan = (plan or Plan.from_markers(graph)).checked(graph)
    batch_size = check_benchmark(graph, plan, batch_size, seconds)
    feeds = samples.generate(graph, batch_size)
    estimates = [s["time_ms"] for s in summarise_plan(graph, plan, batch_size)["stages"]]
    cores = available_cores()
    shares = share_cores(estimates, cores)
    if len(shares) > len(cores):
        progress.notice(
            f"{len(shares)} stages run on {len(cores)} core(s), so some share one, and their "
            "compute times include waiting for it."
        )
    whole = Plan.whole(graph)
    baseline = f"the unsplit model on {targets.get(str(whole.stages[0].target)).label}"
    with (
        tempfile.TemporaryDirectory(prefix="stagecut-") as split_folder,
        tempfile.TemporaryDirectory(prefix="stagecut-") as whole_folder,
    ):
        with progress.span(0, 0.4):
            manifest = write_bundle(
                loaded, plan, Path(split_folder), [feeds], "generated", progress
            )
        with progress.span(0.4, 0.5):
            unsplit = write_bundle(loaded, whole, Path(whole_folder), [], "", progress)
        contenders = [
            Contender("pipeline", "the pipeline", Path(split_folder), manifest, shares),
            Contender("unsplit", baseline, Path(whole_folder), unsplit, [cores]),
        ]
        with progress.span(0.5, 1):
            measured = measure(
                contenders, feeds, batch_size, seconds, loaded.source.modules, progress
            )
    return {
        "basis": "measured",
        "batch_size": batch_size,
        "input_shapes": {port.name: list(feeds[port.tensor].shape) for port in graph.inputs},
        "seconds": seconds,
        "cores": len(cores),
        "predicted_throughput": batch_size * 1e3 / period(estimates, shares),
        "prediction_basis": "estimated from FLOPs and bytes",
        "verification": manifest["verification"],
        **report.compose(contenders, measured, estimates),
    }


def check_benchmark(graph: Graph, plan: Plan, batch_size: int | None, seconds: float) -> int:
    """Refuse what cannot be measured, and return the batch size to use."""
    require_supported(graph, wire(graph, plan))
    samples.require_shapes(graph)
    if not 0 < seconds <= MOST_SECONDS or (batch_size is not None and batch_size < 1):
        raise StagecutError(
            "invalid_parameter",
            f"A benchmark takes a batch size of 1 or more, and up to {MOST_SECONDS:g} seconds.",
        )
    fixed = graph.fixed_batch
    if fixed and batch_size not in (None, fixed):
        raise StagecutError(
            "invalid_parameter",
            f"The model only takes batches of {fixed}, not {batch_size}. Leave the batch size out.",
        )
    return batch_size or fixed or 1
