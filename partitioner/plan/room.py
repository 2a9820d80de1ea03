"""Whether any plan fits some targets, asked quickly and often, to explain a refusal."""

import math
from itertools import pairwise

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.plan.holding import working_bytes
from partitioner.plan.request import Request
from partitioner.plan.runtimes import Runtime
from partitioner.plan.search.families import DownSets
from partitioner.plan.search.problem import Problem, Reduced


class Room:
    """It tries cuts along one order, for requests that differ from `problem` only in targets."""

    def __init__(self, problem: Problem) -> None:
        reduced = Reduced(problem, merge_weighty=False)
        self._is_torn = reduced.torn
        prefixes = [] if reduced.torn else DownSets(reduced).prefixes()
        groups = [(b ^ a).bit_length() - 1 for a, b in pairwise(prefixes)]
        self._rows = np.array([unit for group in groups for unit in reduced.members[group]], int)
        self._is_open = np.zeros(len(self._rows) + 1, bool)
        self._is_open[np.cumsum([len(reduced.members[group]) for group in groups], dtype=int)] = (
            True
        )
        self._levels = np.array(problem.levels)[self._rows]
        self._held: dict[str, Floats] = {}

    def __call__(self, request: Request) -> bool:
        if self._is_torn:
            return False
        choices = {target: request.costs.choices(target) for target in request.targets}
        runtimes = [choice.runtime for own in choices.values() for choice in own]
        working = working_bytes(request.costs, runtimes)[self._rows]
        reached = np.arange(len(self._is_open)) == 0
        for target in request.targets:
            ends = reached & request.for_latency
            for choice in choices[target]:
                needs = self._needs(reached, self._held_by(request, choice.runtime), working)
                limit = request.machine(choice).memory_limit or math.inf
                ends[1:] |= np.isfinite(needs) & (needs <= limit) & self._is_open[1:]
            reached = ends
        return bool(reached[-1])

    def _needs(self, reached: np.ndarray, held: Floats, working: Floats) -> Floats:
        """The memory of the shortest stage that ends with each node, and starts where one may."""
        places = np.arange(len(held))
        starts = np.maximum.accumulate(np.where(reached[:-1], places, -1))
        is_barred = np.isinf(held)
        sums, barred = (np.r_[0, own.cumsum()] for own in (np.where(is_barred, 0, held), is_barred))
        # Ranks, lifted above those of earlier stages, give a running maximum within each stage.
        peaks, ranks = np.unique(working, return_inverse=True)
        most = peaks[np.maximum.accumulate(ranks + starts * len(peaks)) % len(peaks)]
        is_stage = (starts >= 0) & (barred[1:] == barred[starts])
        is_stage &= self._levels == self._levels[starts]
        return np.where(is_stage, sums[1:] - sums[starts] + most, math.inf)

    def _held_by(self, request: Request, runtime: Runtime) -> Floats:
        """Infinite for a node that it cannot run."""
        if runtime.name not in self._held:
            graph, held = request.costs.graph, request.costs.held_bytes(runtime).copy()
            for barred in runtime.obstacles(graph, graph.columns.ids).values():
                held[graph.columns.rows(barred)] = math.inf
            self._held[runtime.name] = held[self._rows]
        return self._held[runtime.name]
