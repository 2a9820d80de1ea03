"""The things that a benchmark runs side by side: a plan's pipeline, and its baselines."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import room
from partitioner.execution.benchmark.emulation import has_link
from partitioner.execution.benchmark.measure import Contender, measure
from partitioner.execution.bundle.ranges import calibration_notes
from partitioner.execution.bundle.writing import write_bundle, write_unverified
from partitioner.execution.cores import share_cores
from partitioner.execution.headroom import headroom
from partitioner.execution.workload import Workload
from partitioner.plan import runtimes
from partitioner.plan.machine import Machine
from partitioner.plan.plan import Plan
from partitioner.plan.summary import StageEstimate, summarise_plan
from partitioner.runtime.cores import available_cores

UNSPLIT = "unsplit"
_AS_LARGE = "It takes at least the room of the unsplit model."
_MOST_IN_FLIGHT = 48
_MOST_REPLICAS = 16
_BRIEF_SECONDS = 0.45


def pipeline_contender(work: Workload, name: str, plan: Plan) -> Contender:
    """Its stages are verified first."""
    model, feeds, folder = work.model, work.feeds, work.new_folder()
    own = model.samples if model.graph.sample_kind == "real" else None
    ranged = own.feeds if own else feeds
    room.require_room(work, plan)
    manifest = write_bundle(
        model,
        plan,
        folder,
        work.progress,
        calibration=ranged,
        verify_on=[feeds],
        kind="given" if own else "generated",
    )
    for note in calibration_notes(model.graph, plan, ranged, is_real=bool(own)):
        work.progress.notice(note)
    verification = manifest["verification"]
    estimates = summarise_plan(model.graph, plan, work.batch_size)["stages"]
    machines = [stage.machine for stage in plan.stages]
    loads = [*map(core_ms, machines, estimates)]
    shares, window = _shares(machines, loads), _window(machines, estimates)
    label, notes = f"the {name}", manifest["notes"]
    return Contender(
        name, label, plan, folder, manifest, [shares], window, loads, verification, notes
    )


def core_ms(machine: Machine, estimate: StageEstimate) -> float:
    """A link carries one batch while the cores work on another."""
    return (estimate["time_ms"] or 0.0) - (estimate["transfer_ms"] if has_link(machine) else 0.0)


def _shares(machines: Sequence[Machine], loads: Sequence[float]) -> list[list[int]]:
    """A stage on a joined machine gets none of the cores here."""
    here = [index for index, machine in enumerate(machines) if not machine.machine_name]
    wanted = [machines[index].threads for index in here]
    shares = iter(share_cores([loads[index] for index in here], available_cores(), wanted))
    return [[] if machine.machine_name else next(shares) for machine in machines]


def _window(machines: Sequence[Machine], estimates: Sequence[StageEstimate]) -> int:
    """A batch for each stage and each way of its link, one waiting, and those in between."""
    delay = sum(stage["link_latency_ms"] for stage in estimates)
    period = max(stage["period_ms"] or 0.0 for stage in estimates)
    linked = sum(bool(machine.is_remote or machine.bandwidth_mbps) for machine in machines)
    return len(machines) + 2 * linked + 1 + min(_MOST_IN_FLIGHT, math.ceil(2 * delay / period))


def baselines(work: Workload, are_all: bool) -> tuple[list[Contender], list[room.Skipped]]:
    """The unsplit model, and with `are_all` the stronger ones."""
    with work.progress.span(0, 0.15):
        unsplit = unsplit_contender(work)
    if not isinstance(unsplit, Contender):
        stronger = {"fastest": "the fastest runtime", "replicas": "independent replicas"}
        others = [room.lost(*named, _AS_LARGE) for named in stronger.items() if are_all]
        return [], [unsplit, *others]
    with work.progress.span(0.15, 1):
        return [unsplit, *(_stronger(work, unsplit) if are_all else ())], []


def unsplit_contender(work: Workload, target: str | None = None) -> Contender | room.Skipped:
    plan = Plan.whole(work.model, target)
    label = f"the unsplit model on {runtimes.get(str(plan.stages[0].target)).label}"
    if skipped := room.too_large(UNSPLIT, label, [room.unsplit_bytes(work, plan)], headroom()):
        return skipped
    try:
        folder, manifest = write_unverified(work, plan)
    except StagecutError as error:
        if not room.lacked_room(error):
            raise
        return room.lost(UNSPLIT, label, room.why_lost(error))
    return Contender(UNSPLIT, label, plan, folder, manifest, [[available_cores()]], 2)


def _stronger(work: Workload, unsplit: Contender) -> list[Contender]:
    """The fastest single runtime, by a brief measurement, and a copy of it on each core."""
    progress, candidates = work.progress, {unsplit.target: unsplit}
    others = [r.name for r in runtimes.exact(work.model.graph.format) if r.name != unsplit.target]
    for number, name in enumerate(others):
        with progress.span(0, 0.8), progress.part(number, len(others)), _optional(work, name):
            if isinstance(other := unsplit_contender(work, name), Contender):
                candidates[name] = other
            else:
                _leave_out(work, name, other["reason"])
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
        _leave_out(work, runtime, error.detail)


def _leave_out(work: Workload, runtime: str, reason: str) -> None:
    work.progress.notice(f"{runtimes.get(runtime).label} is left out of the baselines. {reason}")
