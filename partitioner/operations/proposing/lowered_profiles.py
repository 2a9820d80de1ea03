"""Gives later estimates the speed of the lower precisions that were chosen."""

from dataclasses import replace
from statistics import harmonic_mean

from partitioner.execution.model import Model
from partitioner.operations import profile
from partitioner.operations.proposing.precisions import Precisions, target_of
from partitioner.plan import profiles
from partitioner.plan.costs import CostModel
from partitioner.plan.target import CustomTarget
from partitioner.progress import Progress


def profile_lowered(model: Model, chosen: Precisions, batch_size: int, progress: Progress) -> None:
    targets = [target_of(chosen.plan.stages[index]) for index in chosen.speedups]
    if model.graph.decoder:  # the timing of a step says nothing of a prompt
        profile.run(profile.Spec(model=model, target_names=targets, progress=progress))
        return
    costs = CostModel(model.graph, batch_size)
    for target in dict.fromkeys(map(_bare, targets)):
        known = costs.profile(target)
        if known is None or known.disturbance:
            _keep_scaled(costs, chosen, target)


def _keep_scaled(costs: CostModel, chosen: Precisions, target: CustomTarget) -> None:
    """The profile in float32, over each stage's speedup. That spares converting the model again."""
    stages, name = chosen.exact.stages, target.machine_name
    timed = {
        stages[index]: speedup
        for index, speedup in chosen.timed[target.target].items()
        if stages[index].machine.machine_name == name
    }
    first = _bare(target_of(next(iter(timed))))
    if (exact := costs.profile(first)) is None:
        return
    seconds = costs.rates(first, 1).nodes / harmonic_mean(list(timed.values()))
    for stage, speedup in timed.items():
        rows = costs.graph.columns.rows(stage.nodes)
        seconds[rows] = costs.rates(_bare(target_of(stage)), 1).nodes[rows] / speedup
    brief = replace(
        exact,
        forward=seconds.tolist(),
        total=float(seconds.sum()),
        segments=len(timed),
        method="whole",  # so a profile that is asked for replaces it
        disturbance=chosen.disturbance,
    )
    profiles.keep(costs.graph, target.target, costs.batch_size, False, brief, name)


def _bare(target: CustomTarget) -> CustomTarget:
    return CustomTarget(target.target, target.target, machine_name=target.machine_name)
