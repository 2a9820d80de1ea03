"""Lower precisions for the plan that a search has found, and cuts that suit them."""

from dataclasses import replace

from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.operations.proposing.budget import Budget
from partitioner.operations.proposing.candidates import Candidate, Judge
from partitioner.operations.proposing.codings import coarsest_coding, has_links
from partitioner.operations.proposing.lowered_profiles import profile_lowered
from partitioner.operations.proposing.precisions import Precisions, target_of
from partitioner.plan.costs import CostModel
from partitioner.plan.plan import Plan
from partitioner.plan.request import Request
from partitioner.plan.runtimes import AUTO

# Other cuts take another conversion and trial.
_WORTH_MOVING = 1.05
_LEAST_GAIN = 1.01


def lower_stages(
    budget: Budget, judge: Judge, exact: Candidate, seconds: float
) -> tuple[Candidate, PrecisionChoice]:
    """The stages of `exact` that `auto` has placed are tried as they are cut, and then cut anew."""
    request, progress = judge.request, judge.progress
    batch_size = 1 if judge.usage else request.costs.batch_size
    choosing = Precisions(budget, exact.plan, _placed_by_auto(request, exact.plan), batch_size)
    with progress.span(0, 0.6):
        choosing.choose()
    if not choosing.speedups:
        return exact, choosing.report()
    with progress.span(0.6, 0.8):
        profile_lowered(budget.model, choosing, batch_size, progress)
    best = replace(exact, plan=choosing.plan, estimate=judge.estimate(choosing.plan))
    best = replace(best, is_proven=False, faster=None)
    if all(stage["profiled"] for stage in best.estimate["stages"]):
        moved = _cut_anew(judge, best, seconds)
        with progress.span(0.8, 1):
            is_faster = judge.cost(moved) * _WORTH_MOVING < judge.cost(best)
            if is_faster and choosing.take(moved.plan):
                best = moved
                choosing.notes.append("The cuts then moved, to suit the faster stages.")
        # An earlier profile is less sure than the race, so it may only name a bottleneck.
        is_held_back = has_links(request) or not _is_all_lowered(choosing.plan)
        if is_held_back and judge.cost(best) * _LEAST_GAIN >= judge.cost(exact):
            choosing.give_up("the plan as a whole would be no faster")
            return exact, choosing.report()
    if not _is_all_lowered(best.plan):
        choosing.notes.append("Other stage counts and machines are compared as they were given.")
    return best, choosing.report()


def on_equal_terms(judge: Judge, best: Candidate) -> Judge:
    """Where all stages have a lower precision, so may those of the plans that it is compared to."""
    request, costs = judge.request, judge.request.costs
    if not _is_all_lowered(best.plan):
        return judge
    names = tuple(dict.fromkeys(str(stage.target) for stage in best.plan.stages))
    lossy = CostModel(costs.graph, costs.batch_size, lossy=names)
    return replace(judge, request=replace(request, costs=lossy))


def _is_all_lowered(plan: Plan) -> bool:
    return all(target_of(stage).runtime.precision != "float32" for stage in plan.stages)


def _placed_by_auto(request: Request, plan: Plan) -> list[int]:
    """A search may have left out targets, or changed their order."""
    targets, is_aligned = request.targets, len(request.targets) == len(plan.stages)
    found = []
    for index, stage in enumerate(plan.stages):
        own = [targets[index]] if is_aligned and not request.counts else targets
        choices = (c for t in own if t.target == AUTO for c in request.costs.choices(t))
        if target_of(stage) in choices:
            found.append(index)
    return found


def _cut_anew(judge: Judge, lowered: Candidate, seconds: float) -> Candidate:
    """With the same targets and transfers."""
    stages = lowered.plan.stages
    targets = [target_of(stage) for stage in stages]
    request = replace(judge.request, targets=targets, counts=None, coding=coarsest_coding(lowered))
    moved = judge.search(request, seconds / 4)
    if len(moved.plan.stages) != len(stages):
        return lowered
    plan = moved.plan.with_transfers({n: s.transfer for n, s in enumerate(stages[:-1], 1)})
    fit = lowered.fit if lowered.loss else moved.fit
    return replace(lowered, plan=plan, estimate=judge.estimate(plan), fit=fit)
