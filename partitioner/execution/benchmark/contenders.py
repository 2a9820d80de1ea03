"""The things that a benchmark runs side by side: a plan's pipeline, and its baselines."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark.measure import Contender, measure
from partitioner.execution.bundle.writing import write_bundle, write_unverified
from partitioner.execution.cores import available_cores, share_cores
from partitioner.execution.workload import Workload
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan

_MOST_IN_FLIGHT = 48
_MOST_REPLICAS = 16
_BRIEF_SECONDS = 0.45


def pipeline_contender(work: Workload, name: str, plan: Plan) -> Contender:
    """Its stages are verified first."""
    model, feeds, folder = work.model, work.feeds, work.new_folder()
    own = model.samples if model.graph.sample_kind == "real" else None
    manifest = write_bundle(
        model,
        plan,
        folder,
        work.progress,
        calibration=own.feeds if own else feeds,
        verify_on=[feeds],
        kind="given" if own else "generated",
    )
    verification = manifest["verification"]
    estimates = summarise_plan(model.graph, plan, work.batch_size)["stages"]
    wanted = [stage.machine.threads for stage in plan.stages]
    loads = [stage["time_ms"] or 0.0 for stage in estimates]
    shares = share_cores(loads, available_cores(), wanted)
    # A batch for each stage, one waiting, and those that are on their way over a link.
    delay = sum(stage["link_latency_ms"] for stage in estimates)
    travelling = min(_MOST_IN_FLIGHT, math.ceil(2 * delay / max(loads)))
    remote = sum(bool(stage.machine.resource) for stage in plan.stages)
    window = len(shares) + 1 + travelling + 2 * remote
    return Contender(name, f"the {name}", folder, manifest, [shares], window, loads, verification)


def unsplit_contender(work: Workload, target: str | None = None) -> Contender:
    plan = Plan.whole(work.model, target)
    folder, manifest = write_unverified(work, plan)
    label = f"the unsplit model on {runtimes.get(str(plan.stages[0].target)).label}"
    return Contender("unsplit", label, folder, manifest, [[available_cores()]], 2)


def stronger_baselines(work: Workload, unsplit: Contender) -> list[Contender]:
    """The fastest single runtime, by a brief measurement, and a copy of it on each core."""
    progress, candidates = work.progress, {unsplit.target: unsplit}
    others = [r.name for r in runtimes.exact(work.model.graph.format) if r.name != unsplit.target]
    for number, name in enumerate(others):
        with progress.span(0, 0.8), progress.part(number, len(others)), _optional(work, name):
            candidates[name] = unsplit_contender(work, name)
    rates = {unsplit.target: 1.0}
    if len(candidates) > 1:
        for name, candidate in candidates.items():
            with progress.span(0.8, 0.8), _optional(work, name):
                (measured,) = measure(work, [candidate], _BRIEF_SECONDS, live=False)
                rates[name] = measured.figures["throughput"]
    fastest = candidates[max(rates, key=rates.__getitem__)]
    cores = available_cores()
    shares = share_cores([1.0] * min(len(cores), _MOST_REPLICAS), cores)
    label = f"{len(shares)} independent replicas on {runtimes.get(fastest.target).label}"
    replicas = replace(fastest, name="replicas", label=label, lanes=[[share] for share in shares])
    return [replace(fastest, name="fastest"), replicas]


@contextmanager
def _optional(work: Workload, runtime: str) -> Iterator[None]:
    try:
        yield
    except StagecutError as error:
        label = runtimes.get(runtime).label
        work.progress.notice(f"{label} is left out of the baselines. {error.detail}")
