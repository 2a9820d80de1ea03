"""The ways to run the unsplit model that compete for each baseline."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from partitioner.execution.workload import Workload
from partitioner.plan import profiles, runtimes
from partitioner.plan.plan import Plan
from partitioner.runtime.cores import available_cores
from partitioner.targets.availability import why_unavailable

# The baselines' names. The last two are the stages' own runtimes, in float32 and with fewer bits.
UNSPLIT, FASTEST, REPLICAS = "unsplit", "fastest", "replicas"
SAME_RUNTIME, SAME_PRECISION = "same_runtime", "same_precision"
# Neither a profile nor an earlier race is off by this much.
FAR_BEHIND = 1.4
_MOST_REPLICAS = 16


class Rival(NamedTuple):
    """One process on all cores, or several `copies` that share them out."""

    target: str
    copies: int = 1

    @property
    def label(self) -> str:
        what = f"{self.copies} independent replicas" if self.copies > 1 else "the unsplit model"
        return f"{what} on {runtimes.get(self.target).label}"


# For each baseline, those of which the fastest is wanted.
Roles = dict[str, list[Rival]]


def roles_for(work: Workload, plan: Plan, are_all: bool) -> Roles:
    graph = work.model.graph
    roles = {UNSPLIT: [Rival(graph.traits.default_target)]}
    if not are_all:
        return roles
    exact = [each.name for each in runtimes.exact(graph.format) if not why_unavailable(each)]
    copies = min(len(available_cores()), _MOST_REPLICAS)
    roles |= {FASTEST: [*map(Rival, exact)], REPLICAS: [Rival(name, copies) for name in exact]}
    used = [*map(runtimes.get, dict.fromkeys(str(stage.target) for stage in plan.stages))]
    if len(plan.stages) > 1 and not any(each.emulated or why_unavailable(each) for each in used):
        roles[SAME_RUNTIME] = list(dict.fromkeys(Rival(_in_float32(each)) for each in used))
        if lowered := [Rival(each.name) for each in used if each.precision != "float32"]:
            roles[SAME_PRECISION] = lowered
    return roles


def _in_float32(runtime: runtimes.Runtime) -> str:
    wanted = runtime.backend, runtime.device, "float32"
    listed = (runtime, *runtimes.RUNTIMES.values())
    return next(
        (r.name for r in listed if (r.backend, r.device, r.precision) == wanted), runtime.name
    )


def worth_racing(
    work: Workload, rivals: Sequence[Rival], raced: Mapping[Rival, float]
) -> list[Rival]:
    """Without those that an earlier race or the profiles show to be far behind, or to fail."""
    graph, found = work.model.graph, {}
    for rival in rivals:
        if profile := profiles.find(graph, rival.target, work.batch_size, False):
            found[rival] = profile
    able = [r for r in rivals if r in raced or r not in found or not found[r].failure]
    expected = _expected({r: p for r, p in found.items() if p.total and not p.disturbance})

    def is_close(rival: Rival) -> bool:
        rates = raced if rival in raced else expected
        best = max((rates[other] for other in able if other in rates), default=0.0)
        return rates.get(rival, best) * FAR_BEHIND >= best

    return [*filter(is_close, able)] or list(rivals)


def _expected(found: Mapping[Rival, profiles.Profile]) -> dict[Rival, float]:
    """Batches a second. One that was never timed with threads is given the best share of any."""
    cores, rates = len(available_cores()), {}
    best_share = max((profile.parallel_share for profile in found.values()), default=0.0)
    for rival, profile in found.items():
        share = best_share if profile.method == "whole" else profile.parallel_share
        rates[rival] = rival.copies / profile.total / (1 - share + share * rival.copies / cores)
    return rates
