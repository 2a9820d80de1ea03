"""A placement problem, free of any model format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from partitioner.deferred import Deferred

if TYPE_CHECKING:
    import networkx
else:
    networkx = Deferred("networkx")


@dataclass(frozen=True)
class Device:
    """`times` and `held` have a value for each unit. An infinite time means that it cannot run.

    `per_byte` keeps the device busy. Its link takes `link_per_byte`, each way and meanwhile.
    """

    times: Sequence[float]
    held: Sequence[float]
    memory: float = math.inf
    per_byte: float = 0.0
    fixed: float = 0.0
    link_per_byte: float = 0.0


@dataclass(frozen=True)
class Flow:
    """A tensor, and the units that make or read it. A stage pays for it once, if it holds some of
    them but not all. An `external` one is also needed outside the pipeline, and comes from there
    if it `is_fed`. Otherwise the earliest of its units makes it."""

    units: frozenset[int]
    size: float
    external: bool = False
    is_fed: bool = False


@dataclass(frozen=True)
class Lineup:
    """Which devices may follow which: moves (state, later state, device) from state 0.

    One that `is_wide` has each device in a great many moves.
    """

    moves: Sequence[tuple[int, int, int]]
    finals: frozenset[int]
    is_wide: bool = False

    @property
    def most_stages(self) -> int:
        depths = {0: 0}
        for source, sink, _ in sorted(self.moves):
            depths[sink] = max(depths.get(sink, 0), depths.get(source, 0) + 1)
        return max(depths.values())

    @classmethod
    def in_order(cls, slots: Sequence[Sequence[int]], optional: bool = False) -> "Lineup":
        """A stage for each slot, on any of its devices. With `optional`, slots may stay empty."""
        moves = [
            (before, slot + 1, device)
            for slot, devices in enumerate(slots)
            for before in (range(slot + 1) if optional else [slot])
            for device in devices
        ]
        return cls(moves, frozenset(range(1, len(slots) + 1) if optional else [len(slots)]))

    @classmethod
    def choosing(cls, slots: Sequence[Sequence[int]], counts: range) -> "Lineup":
        """So many of the slots, in any order. A state has a bit for each that is taken."""
        states = [taken for taken in range(2 ** len(slots)) if taken.bit_count() <= counts[-1]]
        moves = [
            (taken ^ 1 << slot, taken, device)
            for taken in states
            for slot, devices in enumerate(slots)
            if taken >> slot & 1
            for device in devices
        ]
        finals = frozenset(taken for taken in states if taken.bit_count() in counts)
        return cls(moves, finals, is_wide=len(slots) > 3)

    @classmethod
    def from_pool(cls, counts: Sequence[int]) -> "Lineup":
        """Up to so many of each device, in any order."""
        usages = product(*(range(count + 1) for count in counts))
        states = {used: number for number, used in enumerate(usages)}
        moves = [
            (states[(*used[:device], used[device] - 1, *used[device + 1 :])], state, device)
            for used, state in states.items()
            for device in range(len(counts))
            if used[device]
        ]
        return cls(moves, frozenset(states.values()) - {0})


@dataclass(frozen=True)
class Problem:
    """`order` edges (a, b) keep a no later than b, and `ties` keep units together.

    A stage needs its units' `held` memory and the largest of their `working` memory, and holds
    units of one `level` only. It costs its slowest stage, or with `summed`, all of them together.
    There, a batch waits for each link too.
    """

    devices: Sequence[Device]
    lineup: Lineup
    order: Sequence[tuple[int, int]]
    flows: Sequence[Flow]
    working: Sequence[float]
    levels: Sequence[int]
    ties: Sequence[tuple[int, int]] = ()
    summed: bool = False


class Reduced:
    """A problem whose tied units are merged into groups, numbered in topological order."""

    def __init__(self, problem: Problem, merge_weighty: bool) -> None:
        """With `merge_weighty`, idle leaves join their neighbour even if they take memory."""
        self.problem = problem
        times = np.array([device.times for device in problem.devices])
        held = np.array([device.held for device in problem.devices])
        working, levels = np.array(problem.working, float), np.array(problem.levels)
        graph = networkx.DiGraph()
        graph.add_nodes_from(range(times.shape[1]))
        graph.add_edges_from([*problem.order, *problem.ties, *((b, a) for a, b in problem.ties)])
        takes_memory = held.any(axis=0) | (working != 0)
        idle = ~times.any(axis=0) & (merge_weighty | ~takes_memory)
        while leaves := self._idle_leaves(condensed := networkx.condensation(graph), idle):
            graph.add_edges_from([*leaves, *((b, a) for a, b in leaves)])
        members = {group: sorted(data["members"]) for group, data in condensed.nodes(data=True)}
        ranked = networkx.lexicographical_topological_sort(condensed, lambda g: members[g][0])
        number = {group: n for n, group in enumerate(ranked)}
        self.members = [members[group] for group in number]
        self.parents = [[number[p] for p in condensed.predecessors(group)] for group in number]
        self.children = [[number[c] for c in condensed.successors(group)] for group in number]
        self.times, self.held = (self._per_group(values, np.add) for values in (times, held))
        self.working = self._per_group(working, np.maximum)
        self.levels = self._per_group(levels, np.maximum)
        self.torn = bool((self.levels != self._per_group(levels, np.minimum)).any())
        sizes: dict[tuple[frozenset[int], bool, bool], float] = {}
        for flow in problem.flows:
            groups = frozenset(number[condensed.graph["mapping"][unit]] for unit in flow.units)
            if flow.size and len(groups) + flow.external > 1:
                key = groups, flow.external, flow.is_fed
                sizes[key] = sizes.get(key, 0) + flow.size
        self.flows = [Flow(key[0], size, key[1], key[2]) for key, size in sizes.items()]

    def _per_group(self, values: Any, combine: Any) -> Any:
        starts = np.cumsum([0, *map(len, self.members[:-1])])
        return combine.reduceat(values[..., np.concatenate(self.members)], starts, axis=-1)

    def _idle_leaves(self, condensed: Any, idle: Any) -> list[tuple[int, int]]:
        """A group that takes no time and touches one other is never better off alone."""
        group_of = condensed.graph["mapping"]
        near = {g: {*condensed.predecessors(g), *condensed.successors(g)} for g in condensed}
        for flow in self.problem.flows:
            touched = {group_of[unit] for unit in flow.units}
            for group in touched:
                near[group] |= touched - {group} | ({None} if flow.external else set())
        pairs = []
        for group, others in near.items():
            units = list(condensed.nodes[group]["members"])
            if len(others) == 1 and None not in others and idle[units].all():
                pairs.append((units[0], min(condensed.nodes[others.pop()]["members"])))
        return [(a, b) for a, b in pairs if self.problem.levels[a] == self.problem.levels[b]]
