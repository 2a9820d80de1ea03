"""The best stages for a language model, by dynamic programming over the cuts along one order.

The general search adds up each node's memory. A decoder's does not add up: its nodes share tables,
loading has a peak of its own, and the precision of a stage may be open.
"""

import math
from collections import defaultdict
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
from partitioner.plan.hosts import Load
from partitioner.plan.planner import Placed, weight_ties
from partitioner.plan.request import Request
from partitioner.plan.target import CustomTarget

# Each price outweighs any sum of those below it, so the fewest stages lose precision.
_LOSS = {"int8": 1e4, "int4": 1e7}
_DRAWBACK = 10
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
        self._costs = DecoderCosts(request.costs, self._cuts.part_of, request.codings)
        parts = self._costs.parts
        within_level = parts.largest(levels) + parts.largest(levels.max() - levels) == levels.max()
        self._is_stage: np.ndarray = np.triu(within_level)
        self._slots = [self._options(target) for target in request.targets]
        self.drawbacks = self._cuts.drawbacks[None]
        # Few bytes cross any cut while it generates, so a better one is worth only half the margin.
        self.about_equal = 1 + request.margin / 2
        self._can_run: dict[str, np.ndarray] = {}

    def _options(self, target: CustomTarget) -> list[Option]:
        options = [Option(choice) for choice in self.request.costs.choices(target)]
        own = options[0].target.runtime
        is_limited = self.request.machine(target).memory_limit
        for runtime in runtimes.for_format(self._costs.graph.format) if is_limited else ():
            loss = _LOSS.get(runtime.precision, 0)
            if runtime.backend == own.backend and loss > _LOSS.get(own.precision, 0):
                options.append(Option(_lowered(target, runtime), loss))
        return [o for o in options if not (o.loss and self.request.costs.hosts.lacks(o.target))]

    def allowed(self, lossy: bool) -> Tables:
        """With `lossy`, stages may take a lower precision where nothing else fits."""
        exact = self._allowed(self.usage, lossy=False)
        return (
            self._allowed(self.usage, lossy=True) if lossy and not self.cheapest(exact) else exact
        )

    def best(self, lossy: bool) -> list[Run] | None:
        """For targets in a given order."""
        allowed = self.allowed(lossy)
        loads = {option: self._seconds(option.target) for option in allowed}
        scale = max(load.max() for load in loads.values())

        def within(limit: float, price: Callable[[Floats], Floats]) -> list[Run] | None:
            return self.cheapest(
                {
                    option: np.where(load <= limit, allowed[option] + price(load), np.inf)
                    for option, load in loads.items()
                }
            )

        def times(runs: list[Run]) -> list[float]:
            return [loads[run.option][run.span] for run in runs]

        if not (found := within(math.inf, lambda load: load / scale)):
            return None
        drawbacks, about_equal = self.drawbacks, self.about_equal
        if self.request.for_latency:
            total = sum(times(found))
            tidy = within(total * about_equal, lambda load: load / total + drawbacks / 100)
            return tidy if tidy and sum(times(tidy)) <= total * about_equal else found
        low, high = 0.0, max(times(found))
        while high - low > _PRECISION * high:
            runs = within(middle := (low + high) / 2, lambda load: load / scale)
            if runs and loss_of(runs) == loss_of(found):
                high = max(times(runs))
            else:
                low = middle
        if self.usage.streams == 1:  # the stages take turns, so uneven ones cost it no speed
            about_equal = 1 + self.request.margin
        return within(high * about_equal, lambda load: (load / high) ** 2 + _DRAWBACK * drawbacks)

    def fitting(self, usage: Usage, lossy: bool, room: float = 1.0) -> list[Run] | None:
        """Any stages that fit, if the memory limits were `room` times theirs."""
        return self.cheapest(self._allowed(usage, lossy, room))

    def oversized(self) -> tuple[str, float] | None:
        """The largest part that fits on no target in any precision: its heaviest node, and the
        least memory that it takes as a stage."""
        allowed, columns = self._allowed(self.usage, lossy=True), self._costs.graph.columns
        has_room = np.any([np.isfinite(table.diagonal()) for table in allowed.values()], axis=0)
        if has_room.all():
            return None
        needs = (self._costs.memory(o.target.runtime).at(self.usage).total for o in allowed)
        least = np.min([need.diagonal() for need in needs], axis=0)
        part = int(np.where(has_room, 0, least).argmax())
        row = np.where(self._cuts.part_of == part, columns.weight_bytes, -1).argmax()
        return columns.ids[row], float(least[part])

    def holds(self, runs: list[Run], usage: Usage) -> bool:
        targets = [run.option.target for run in runs]
        return all(self._fits(t, usage)[run.span] for t, run in zip(targets, runs, strict=True))

    def placed(self, runs: list[Run]) -> Placed:
        ids, part_of = self._costs.graph.columns.ids, self._cuts.part_of
        return [
            (ids[(run.first <= part_of) & (part_of <= run.last)].tolist(), run.option.target)
            for run in runs
        ]

    def fill(self, target: CustomTarget, usage: Usage) -> Floats:
        """The share of its memory limit that each run takes."""
        needed: Floats = self._costs.memory(target.runtime).at(usage).total.round()
        return needed / (self.request.machine(target).memory_limit or math.inf)

    def _fits(self, target: CustomTarget, usage: Usage, room: float = 1.0) -> np.ndarray:
        if not self.request.machine(target).memory_limit:
            return self._is_stage
        return self.fill(target, usage) <= room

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

    def load(self, target: CustomTarget, rows: float) -> Load[Floats]:
        """Of a new token for so many conversations."""
        size = StepSize(rows, 1, self.usage.typical_prompt)
        return self._costs.load(target, size, self.request.machine(target).threads)

    def latency(self, target: CustomTarget) -> float:
        return 2 * self.request.machine(target).latency_ms / 1e3

    def _seconds(self, target: CustomTarget) -> Floats:
        if self.request.for_latency:
            return self.load(target, 1).total + self.latency(target)
        groups = self.usage.groups(self._costs.graph, len(self._slots))
        return self.load(target, self.usage.streams / groups).period

    def cheapest(self, prices: Tables, counts: range | None = None) -> list[Run] | None:
        """The runs with the least sum of prices. `counts` take the place of the request's."""
        count, options = self._costs.parts.count, list(prices)
        slots = [[options.index(o) for o in slot if o in prices] for slot in self._slots]
        lineup = replace(self.request, counts=counts or self.request.counts).lineup(slots)
        # For each state, by the number of parts that are placed: the least sum, and its last move.
        least: dict[int, Floats] = defaultdict(lambda: np.full(count + 1, np.inf))
        origin: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((count + 1, 3), int))
        least[0][0] = 0
        for source, sink, number in sorted(lineup.moves):
            if not len(firsts := np.flatnonzero(np.isfinite(least[source][:-1]))):
                continue
            totals = least[source][firsts, None] + prices[options[number]][firsts]
            sums = totals.min(axis=0)
            lasts = np.flatnonzero(sums < least[sink][1:])
            least[sink][lasts + 1] = sums[lasts]
            origin[sink][lasts + 1] = source, number, 0
            origin[sink][lasts + 1, 2] = firsts[totals[:, lasts].argmin(axis=0)]
        state = min(sorted(lineup.finals), key=lambda final: least[final][-1])
        runs, done = list[Run](), count
        while done and math.isfinite(least[state][done]):
            state, number, first = origin[state][done].tolist()
            runs, done = [Run(options[number], first, done - 1), *runs], first
        return runs or None


def loss_of(runs: list[Run]) -> float:
    return sum(run.option.loss for run in runs)


def _lowered(target: CustomTarget, runtime: runtimes.Runtime) -> CustomTarget:
    """Under another name, as it is no longer a copy of the saved target."""
    first, comma, settings = target.name.partition(",")
    is_spelled = comma and first.strip() == target.target
    name = f"{runtime.name},{settings}" if is_spelled else f"{target.name} ({runtime.precision})"
    return replace(target, name=name, target=runtime.name)
