"""The things that a benchmark runs side by side: a plan's pipeline, and its baselines."""

from collections.abc import Sequence
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.execution.benchmark import room
from partitioner.execution.benchmark.emulation import has_link
from partitioner.execution.benchmark.measure import Contender
from partitioner.execution.benchmark.rivals import UNSPLIT, Rival
from partitioner.execution.bundle.manifest import Wiring
from partitioner.execution.bundle.ranges import calibration_notes
from partitioner.execution.bundle.writing import write_bundle, write_unverified
from partitioner.execution.cores import share_cores
from partitioner.execution.headroom import Headroom, headroom
from partitioner.execution.workload import Workload
from partitioner.plan.machine import Machine
from partitioner.plan.plan import Plan
from partitioner.plan.summary import StageEstimate, summarise_plan, window_of
from partitioner.runtime.cores import available_cores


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
    shares, window = _shares(machines, loads), window_of(machines, estimates)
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


def rival_contender(rival: Rival, plan: Plan, folder: Path, manifest: Wiring) -> Contender:
    lanes = [[share] for share in share_cores([1.0] * rival.copies, available_cores())]
    return Contender(UNSPLIT, rival.label, plan, folder, manifest, lanes, 2)


def unsplit_contender(
    work: Workload, target: str, free: Headroom | None = None
) -> Contender | room.Skipped:
    rival, plan = Rival(target), Plan.whole(work.model, target)
    sizes = [room.unsplit_bytes(work, plan)]
    if skipped := room.too_large(UNSPLIT, rival.label, sizes, free or headroom()):
        return skipped
    try:
        return rival_contender(rival, plan, *write_unverified(work, plan))
    except StagecutError as error:
        if not room.lacked_room(error):
            raise
        return room.lost(UNSPLIT, rival.label, room.why_lost(error))
