"""Plans from either search, and one measure by which to compare them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from partitioner.errors import StagecutError
from partitioner.plan.decoding.fit import MemoryFit, best_runs, describe_fit, find_runs
from partitioner.plan.decoding.search import Run, Search, loss_of
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import Plan
from partitioner.plan.planner import Planner
from partitioner.plan.request import Request
from partitioner.plan.search.chains import SLACK
from partitioner.plan.search.solve import Solution
from partitioner.plan.summary import Estimate, summarise_plan
from partitioner.progress import Progress
from partitioner.training.checks import best_micro_batches

# For a language model's rival plans, whose first trial may be far from the best.
_QUICK_SECONDS = 0.25


@dataclass(frozen=True)
class Candidate:
    """With a `loss`, some of a language model's stages have a lower precision than was asked.

    `faster` is the plan that was passed over for this one's better cuts.
    """

    plan: Plan
    estimate: Estimate
    is_proven: bool = False
    loss: float = 0.0
    fit: Callable[[], MemoryFit] | None = None
    faster: "Candidate | None" = None


@dataclass(frozen=True)
class Judge:
    """Only a language model that generates has a `usage`."""

    request: Request
    usage: Usage | None
    progress: Progress

    def search(self, request: Request, seconds: float, lossy: bool = False) -> Candidate:
        if self.usage:
            search = Search(request, self.usage)
            return self._of_runs(search, best_runs(search, lossy, seconds))
        planner = Planner(request)
        if not (fastest := planner.fastest(seconds, self.progress.check)).stages:
            raise planner.refusal()
        return self._narrowed(request, planner, fastest)

    def quickly(self, request: Request, loss: float = 0.0) -> Candidate | None:
        """None where nothing is found that fits with no more than this loss."""
        self.progress.check()
        if self.usage:
            runs = find_runs(search := Search(request, self.usage), bool(loss), _QUICK_SECONDS)
            return self._of_runs(search, runs) if runs and loss_of(runs) <= loss else None
        if request.fewest_stages > len(request.costs.graph.operations):
            return None
        planner = Planner(request)
        try:
            fastest = planner.fastest(0, self.progress.check)
            return self._narrowed(request, planner, fastest) if fastest.stages else None
        except StagecutError as error:
            if error.code != "invalid_plan":
                raise
            return None

    def _narrowed(self, request: Request, planner: Planner, fastest: Solution) -> Candidate:
        def rated(solution: Solution) -> Candidate:
            plan = Plan.from_placed(request.costs.graph, planner.placed(solution))
            is_exact = not request.shares_machines and not request.coding
            return Candidate(plan, self.estimate(plan), solution.proven and is_exact)

        first, narrow = rated(fastest), planner.narrowed(fastest)
        if narrow.stages == fastest.stages:
            return first
        second = rated(narrow)
        # The search's measure leaves out some of the estimate's, and the margin holds for both.
        slowdown = self.cost(second) / self.cost(first)
        if slowdown > 1 + request.margin:
            return first
        return (
            replace(second, faster=first) if slowdown > SLACK and not second.is_proven else second
        )

    def _of_runs(self, search: Search, runs: list[Run]) -> Candidate:
        plan = Plan.from_placed(self.request.costs.graph, search.placed(runs))
        fit = partial(describe_fit, search, runs)
        return Candidate(plan, self.estimate(plan), loss=loss_of(runs), fit=fit)

    def rate(self, plan: Plan) -> Candidate:
        return Candidate(plan, self.estimate(plan))

    def estimate(self, plan: Plan, threads: Sequence[int] | None = None) -> Estimate:
        costs = self.request.costs
        graph, batch, training = costs.graph, costs.batch_size, costs.training
        if self.usage:
            return summarise_plan(graph, plan, usage=self.usage)
        micro_batches = best_micro_batches(graph, plan, batch) if training else 1
        return summarise_plan(graph, plan, batch, training, micro_batches, threads)

    def cost(self, candidate: Candidate) -> float:
        """The less the better. All are alike while shapes are unknown."""
        if self.request.for_latency:
            return candidate.estimate["latency_ms"] or 1.0
        return 1 / (candidate.estimate["throughput"] or 1.0)

    def speed(self, candidate: Candidate) -> str:
        """In the objective's terms."""
        if self.request.for_latency:
            return f"{_figure(self.cost(candidate))} ms{' a token' if self.usage else ''}"
        return f"{_figure(1 / self.cost(candidate))} {'tokens' if self.usage else 'samples'}/s"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
