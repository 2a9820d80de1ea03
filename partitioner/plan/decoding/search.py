"""The best stages for a language model, by dynamic programming over the cuts along one order.

The general search adds up each node's memory. A decoder's does not add up: its nodes share tables,
loading has a peak of its own, and the precision of a stage may be open.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.steps import StepSize
from partitioner.plan import runtimes
from partitioner.plan.decoding.costs import DecoderCosts
from partitioner.plan.decoding.cuts import Cuts
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.fusion import quantised_pairs
from partitioner.plan.planner import Placed, Request, weight_ties
from partitioner.plan.target import CustomTarget

# Each price outweighs any sum of those below it, so the fewest stages lose precision.
_LOSS = {"int8": 1e4, "int4": 1e7}
_DRAWBACK = 10
# Cuts between blocks are taken if they cost no more than this.
_ABOUT_EQUAL = 1.05
_PRECISION = 0.002


@dataclass(frozen=True)
class Option:
    """What a stage may run on. With a `loss`, it is its target in a lower precision."""

    target: CustomTarget
    loss: float = 0.0


@dataclass(frozen=True)
class Run:
    """The parts from `first` to `last`, as a stage."""

    option: Option
    first: int
    last: int

    @property
    def span(self) -> tuple[int, int]:
        return self.first, self.last


Tables = dict[Option, Floats]


class Search:
    def __init__(self, request: Request, usage: Usage) -> None:
        self.request, self.usage, graph = request, usage, request.costs.graph
        levels = np.zeros(len(graph.operations), int)
        for number, group in enumerate(request.pinned):
            levels[graph.columns.rows(group)] = number
        pairs = (p for p in quantised_pairs(graph) if not np.ptp(levels[graph.columns.rows(p)]))
        ties = [*graph.state_groups, *pairs, *(weight_ties(graph) if request.keep_tied else ())]
        self._cuts = Cuts(graph, ties, levels, len(request.targets))
        self._costs = DecoderCosts(request.costs, self._cuts.part_of)
        parts = self._costs.parts
        within_level = parts.largest(levels) + parts.largest(levels.max() - levels) == levels.max()
        self._is_stage: np.ndarray = np.triu(within_level)
        self._slots = [self._options(target) for target in request.targets]
        self._can_run: dict[str, np.ndarray] = {}

    def _options(self, target: CustomTarget) -> list[Option]:
        options = [Option(choice) for choice in self.request.costs.choices(target)]
        own = options[0].target.runtime
        for runtime in runtimes.for_format(self._costs.graph.format) if target.memory_limit else ():
            loss = _LOSS.get(runtime.precision, 0)
            if runtime.backend == own.backend and loss > _LOSS.get(own.precision, 0):
                options.append(Option(_lowered(target, runtime), loss))
        return options

    def best(self, lossy: bool) -> list[Run] | None:
        """With `lossy`, stages take a lower precision where nothing else fits."""
        allowed = self._allowed(self.usage, lossy=False)
        if lossy and not self._cheapest(allowed):
            allowed = self._allowed(self.usage, lossy=True)
        loads = {option: self._load(option.target) for option in allowed}
        scale = max(load.max() for load in loads.values())

        def within(limit: float, price: Callable[[Floats], Floats]) -> list[Run] | None:
            return self._cheapest(
                {
                    option: np.where(load <= limit, allowed[option] + price(load), np.inf)
                    for option, load in loads.items()
                }
            )

        def times(runs: list[Run]) -> list[float]:
            return [loads[run.option][run.span] for run in runs]

        if not (found := within(math.inf, lambda load: load / scale)):
            return None
        drawbacks = self._cuts.drawbacks[None]
        if self.request.for_latency:
            total = sum(times(found))
            return within(total, lambda load: load / total + drawbacks / 100) or found
        low, high = 0.0, max(times(found))
        while high - low > _PRECISION * high:
            runs = within(middle := (low + high) / 2, lambda load: load / scale)
            if runs and _loss(runs) == _loss(found):
                high = max(times(runs))
            else:
                low = middle
        return within(high * _ABOUT_EQUAL, lambda load: (load / high) ** 2 + _DRAWBACK * drawbacks)

    def fitting(self, usage: Usage, lossy: bool, room: float = 1.0) -> list[Run] | None:
        """Any stages that fit, if the memory limits were `room` times theirs."""
        return self._cheapest(self._allowed(usage, lossy, room))

    def holds(self, runs: list[Run], usage: Usage) -> bool:
        targets = [run.option.target for run in runs]
        return all(self._fits(t, usage)[run.span] for t, run in zip(targets, runs, strict=True))

    def placed(self, runs: list[Run]) -> Placed:
        ids, part_of = self._costs.graph.columns.ids, self._cuts.part_of
        return [
            (ids[(run.first <= part_of) & (part_of <= run.last)].tolist(), run.option.target)
            for run in runs
        ]

    def _fits(self, target: CustomTarget, usage: Usage, room: float = 1.0) -> np.ndarray:
        if not target.memory_limit:
            return self._is_stage
        needed = self._costs.memory(target.runtime).at(usage).total
        return needed.round() <= target.memory_limit * room

    def _allowed(self, usage: Usage, lossy: bool, room: float = 1.0) -> Tables:
        """The price of each run's loss of precision, or infinity where it cannot be a stage."""
        options = {option for slot in self._slots for option in slot if lossy or not option.loss}
        return {
            o: np.where(self._runs_on(o.target) & self._fits(o.target, usage, room), o.loss, np.inf)
            for o in options
        }

    def _runs_on(self, target: CustomTarget) -> np.ndarray:
        if target.target not in self._can_run:
            graph = self._costs.graph
            obstacles = target.runtime.obstacles(graph, graph.columns.ids).values()
            barred = graph.columns.rows([key for nodes in obstacles for key in nodes])
            self._can_run[target.target] = self._is_stage & ~self._costs.parts.hold_any(barred)
        return self._can_run[target.target]

    def _load(self, target: CustomTarget) -> Floats:
        usage, length = self.usage, self.usage.typical_prompt
        if self.request.for_latency:
            return self._costs.seconds(target, StepSize(1, 1, length)) + 2 * target.latency_ms / 1e3
        rows = usage.streams / usage.groups(self._costs.graph, len(self._slots))
        return self._costs.seconds(target, StepSize(rows, 1, length))

    def _cheapest(self, prices: Tables) -> list[Run] | None:
        """A run for each slot, with the least sum of prices. For latency, a slot may stay empty."""
        count = self._costs.parts.count
        # By the number of parts that are placed: the least sum so far, and how it came about.
        least = np.array([0, *[np.inf] * count])
        choices: list[dict[int, Run]] = []
        for slot in self._slots:
            better = least.copy() if self.request.for_latency else np.full(count + 1, np.inf)
            choices.append({})
            for option in (option for option in slot if option in prices):
                totals = least[:-1, None] + prices[option]
                firsts, sums = totals.argmin(axis=0).tolist(), totals.min(axis=0)
                for last in np.flatnonzero(sums < better[1:]).tolist():
                    choices[-1][last + 1] = Run(option, firsts[last], last)
                better[1:] = np.minimum(better[1:], sums)
            least = better
        runs, done = list[Run](), count
        for chosen in reversed(choices):
            if run := chosen.get(done):
                runs, done = [run, *runs], run.first
        return runs if math.isfinite(least[-1]) else None


def _loss(runs: list[Run]) -> float:
    return sum(run.option.loss for run in runs)


def _lowered(target: CustomTarget, runtime: runtimes.Runtime) -> CustomTarget:
    """Under another name, as it is no longer a copy of the saved target."""
    first, comma, settings = target.name.partition(",")
    is_spelled = comma and first.strip() == target.target
    name = f"{runtime.name},{settings}" if is_spelled else f"{target.name} ({runtime.precision})"
    return replace(target, name=name, target=runtime.name)
