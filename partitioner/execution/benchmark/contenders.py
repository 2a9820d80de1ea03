"""The things that a benchmark runs side by side: a plan's pipeline, and its baselines."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.execution.benchmark.measure import Contender, measure
from partitioner.execution.bundle.writing import write_bundle, write_unverified
from partitioner.execution.cores import available_cores, share_cores
from partitioner.execution.model import Model
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.targets.availability import require_supported

_MOST_IN_FLIGHT = 48
_MOST_REPLICAS = 16
_HEAT_SECONDS = 0.45


def pipeline_contender(
    name: str,
    model: Model,
    plan: Plan,
    feeds: Feeds,
    batch_size: int,
    scratch: Path,
    progress: Progress,
) -> Contender:
    """Its stages are verified first."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    manifest = write_bundle(model, plan, folder, progress, calibration=feeds, verify_on=[feeds])
    verification = manifest["verification"]
    estimates = summarise_plan(model.graph, plan, batch_size)["stages"]
    wanted = [stage.machine.threads for stage in plan.stages]
    loads = [stage["time_ms"] for stage in estimates]
    shares = share_cores(loads, available_cores(), wanted)
    # A batch for each stage, one waiting, and those that are on their way over a link.
    delay = sum(stage["link_latency_ms"] for stage in estimates)
    travelling = min(_MOST_IN_FLIGHT, math.ceil(2 * delay / max(loads)))
    remote = sum(bool(stage.machine.resource) for stage in plan.stages)
    window = len(shares) + 1 + travelling + 2 * remote
    return Contender(name, f"the {name}", folder, manifest, [shares], window, loads, verification)


def unsplit_contender(
    model: Model, target: str | None, feeds: Feeds, scratch: Path, progress: Progress
) -> Contender:
    plan, folder = Plan.whole(model, target), Path(tempfile.mkdtemp(dir=scratch))
    require_supported(model.graph, wire(model.graph, plan))
    manifest = write_unverified(model, plan, folder, progress, feeds)
    label = f"the unsplit model on {runtimes.get(str(plan.stages[0].target)).label}"
    return Contender("unsplit", label, folder, manifest, [[available_cores()]], 2)


def stronger_baselines(
    model: Model,
    unsplit: Contender,
    feeds: Feeds,
    batch_size: int,
    scratch: Path,
    progress: Progress,
) -> list[Contender]:
    """The fastest single runtime, found in a short heat, and a copy of it on each core."""
    entrants = {unsplit.target: unsplit}
    others = [t for t in runtimes.exact(model.graph.format) if t.name != unsplit.target]
    for number, target in enumerate(others):
        with progress.span(0.8 * number / len(others), 0.8 * (number + 1) / len(others)):
            try:
                entrants[target.name] = unsplit_contender(
                    model, target.name, feeds, scratch, progress
                )
            except StagecutError as error:
                progress.notice(f"{target.label} is left out of the baselines. {error.detail}")
    rates = {unsplit.target: 1.0}
    for name, entrant in entrants.items() if len(entrants) > 1 else ():
        with progress.span(0.8, 0.8):
            try:
                heat = measure(
                    [entrant],
                    feeds,
                    batch_size,
                    _HEAT_SECONDS,
                    model.source.modules,
                    progress,
                    live=False,
                )
                rates[name] = heat[entrant.name]["throughput"]
            except StagecutError as error:
                progress.notice(
                    f"{runtimes.get(name).label} is left out of the baselines. {error.detail}"
                )
    fastest = entrants[max(rates, key=rates.__getitem__)]
    cores = available_cores()
    shares = share_cores([1.0] * min(len(cores), _MOST_REPLICAS), cores)
    label = f"{len(shares)} independent replicas on {runtimes.get(fastest.target).label}"
    replicas = replace(fastest, name="replicas", label=label, lanes=[[share] for share in shares])
    return [replace(fastest, name="fastest"), replicas]
