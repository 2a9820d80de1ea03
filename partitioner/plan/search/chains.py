"""The dynamic program: the best chain of down-sets within a family."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partitioner.plan.search.problem import Flow, Reduced

_BLOCK, _COUNTS = 512, 2**16
# Up to so many down-sets, a wide lineup keeps each device's loads.
_MOST_KEPT = 1024
# Sums of the same times in another order differ in their last bits.
SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Chain:
    """Each stage's device, and the down-set that is done after it."""

    cost: float
    stages: list[tuple[int, int]]


class Family:
    """What can be computed for each down-set alone. They are sorted by their work."""

    def __init__(self, reduced: Reduced, down_sets: Collection[int]) -> None:
        self._reduced, count = reduced, len(reduced.members)
        sets = sorted(down_sets)
        as_bytes = b"".join(down_set.to_bytes(count // 8 + 1, "little") for down_set in sets)
        packed = np.frombuffer(as_bytes, np.uint8)
        inside = np.unpackbits(packed.reshape(len(sets), -1), 1, count, "little").astype(bool)
        barred = np.isinf(reduced.times)
        times = np.where(barred, 0, reduced.times)
        self.least = np.where(barred.all(axis=0), 0, reduced.times.min(axis=0))
        rank = np.lexsort((inside.sum(axis=1), self._totals(inside, self.least[None])[0]))
        self.sets, self.inside = [sets[index] for index in rank], inside[rank]
        self.sizes = self.inside.sum(axis=1)
        self.work = self._totals(self.inside, self.least[None])[0]
        self.times, self.barred, self.held = (
            self._totals(self.inside, values) for values in (times, barred, reduced.held)
        )
        self.least_held = self._totals(self.inside, reduced.held.min(axis=0)[None])[0]
        self._kept: dict[int, Any] = {}
        levels = reduced.levels.astype(np.int8)
        self.top_level = np.where(self.inside, levels, np.int8(0)).max(axis=1)
        self.next_level = np.where(self.inside, np.int8(127), levels).min(axis=1)
        # For each flow, how many of its groups are inside, or 0 where that is all of them.
        self.partial = np.zeros((len(sets), len(reduced.flows)), np.uint16)
        by_group = np.ascontiguousarray(self.inside.T).view(np.uint8)
        for size, columns in _by_size(reduced.flows).items():
            units = np.array([list(reduced.flows[column].units) for column in columns])
            wholes = np.array([size + reduced.flows[c].external for c in columns], np.uint16)
            held = np.zeros((len(columns), len(sets)), np.uint16)
            for groups in units.T:
                held += by_group[groups]
            self.partial[:, columns] = (held * (held != wholes[:, None])).T
        self.flow_sizes = np.array([flow.size for flow in reduced.flows])
        self.frontier = self._totals(self.partial > 0, self.flow_sizes[None])[0]
        self.made_sizes = np.array([0 if flow.is_fed else flow.size for flow in reduced.flows])
        self.made_frontier = self._totals(self.partial > 0, self.made_sizes[None])[0]
        limited = any(math.isfinite(device.memory) for device in reduced.problem.devices)
        self.peaks = np.unique(reduced.working[reduced.working > 0] if limited else [])
        self.at_peak = self._totals(self.inside, reduced.working[None] == self.peaks[:, None])

    @staticmethod
    def _totals(chosen: Any, values: Any) -> Any:
        blocks = _blocks(chosen, 4096)
        return np.hstack([values.astype(float) @ block.T.astype(float) for block in blocks])

    def loads(self, number: int, before: Any, after: Any) -> Any:
        """The load of each stage from one of `before` to one of `after`; infinite if it is none."""
        if not self._reduced.problem.lineup.is_wide or len(self.sets) > _MOST_KEPT:
            return self._loads(number, before, after)
        if number not in self._kept:
            every = np.arange(len(self.sets))
            self._kept[number] = self._loads(number, every, every)
        return self._kept[number][before][:, after]

    def _loads(self, number: int, before: Any, after: Any) -> Any:
        device = self._reduced.problem.devices[number]

        def gained(totals: Any) -> Any:
            return totals[after][None] - totals[before][:, None]

        had, lacks = self.inside[before], ~self.inside[after]
        doubtful = had.any(axis=0) & lacks.any(axis=0)
        invalid = had[:, doubtful].astype("float32") @ lacks[:, doubtful].T.astype("float32") > 0
        invalid |= (gained(self.sizes) <= 0) | (gained(self.barred[number]) > 0)
        invalid |= self.next_level[before][:, None] != self.top_level[after][None]
        if math.isfinite(device.memory):
            room = device.memory - gained(self.held[number])
            invalid |= room < 0
            for peak, counts in zip(self.peaks, self.at_peak, strict=True):
                invalid |= (room < peak) & (gained(counts) > 0)
        load = gained(self.times[number]) + device.fixed
        if device.per_byte or device.link_per_byte:
            moved = self._moved(before, after)
            load += device.per_byte * moved
            if self._reduced.problem.summed:
                load += device.link_per_byte * moved
            elif device.link_per_byte:
                sent = self._sent(before, after)
                load = np.maximum(load, device.link_per_byte * np.maximum(sent, moved - sent))
        return np.where(invalid, np.inf, load)

    def _sent(self, before: Any, after: Any) -> Any:
        """What lies on the later frontier, and was not made by the earlier one."""
        first, second = self.partial[before] > 0, self.partial[after] > 0
        both = first.any(axis=0) & second.any(axis=0)
        earlier = (first[:, both] * self.made_sizes[both]) @ second[:, both].T.astype(float)
        return self.made_frontier[after][None] - earlier

    def _moved(self, before: Any, after: Any) -> Any:
        """Both frontiers, less what lies on both: once if the stage touches it, else twice."""
        moved = self.frontier[before][:, None] + self.frontier[after][None]
        first, second = self.partial[before], self.partial[after]
        both = first.any(axis=0) & second.any(axis=0)
        first, second, sizes = first[:, both], second[:, both], self.flow_sizes[both]
        moved -= ((first > 0) * sizes) @ (second > 0).T.astype(float)
        # A column for each flow and count, since a mask that all blocks read has many counts.
        rows, flows = np.nonzero(first)
        flows, counts = np.divmod(np.unique(flows * _COUNTS + first[rows, flows]), _COUNTS)
        in_first, in_second = first[:, flows] == counts, second[:, flows] == counts
        return moved - (in_first * sizes[flows]) @ in_second.T.astype(float)


def _by_size(flows: Sequence[Flow]) -> dict[int, list[int]]:
    """Their numbers, by how many groups they touch."""
    found: dict[int, list[int]] = {}
    for number, flow in enumerate(flows):
        found.setdefault(len(flow.units), []).append(number)
    return found


def _blocks(values: Any, size: int = _BLOCK) -> Iterator[Any]:
    return (values[start : start + size] for start in range(0, len(values), size))


def best_chain(
    reduced: Reduced,
    down_sets: Collection[int],
    bound: float = math.inf,
    deadline: float = math.inf,
) -> Chain | None:
    """None if no chain costs `bound` or less. Raises TimeoutError past the deadline."""
    problem, family = reduced.problem, Family(reduced, down_sets)
    bound, size = bound * SLACK + 1e-12, len(family.sets)
    left, rounding = family.work[-1] - family.work, 1e-9 * family.work[-1]
    # How much of the least possible work each device can do in a unit of time.
    timed = reduced.times > 0
    speeds = np.where(timed, family.least / np.where(timed, reduced.times, 1), 0).max(axis=1)
    moves = sorted(problem.lineup.moves)
    capacity = dict.fromkeys(problem.lineup.finals, 0.0)
    room, unheld = dict(capacity), (family.least_held[-1] - family.least_held) / SLACK
    for source, sink, device in reversed(moves):
        room[source] = max(room.get(source, 0), room[sink] + problem.devices[device].memory)
        capacity[source] = max(capacity.get(source, 0), capacity[sink] + speeds[device])
    sources = {source for source, _, _ in moves}
    cost = {state: np.full(size, np.inf) for state in capacity}
    origin = {state: np.zeros((size, 3), np.int32) for state in capacity}
    cost[0][0] = 0
    for source, sink, device in moves:
        ends = np.arange(size) if sink in sources else np.array([size - 1])
        ends = ends[unheld[ends] <= room[sink]]
        if not problem.summed and math.isfinite(bound):
            ends = ends[left[ends] <= capacity[sink] * bound + rounding]
        starts = np.flatnonzero(np.isfinite(cost[source]))
        most_work = speeds[device] * bound + rounding if math.isfinite(bound) else bound
        for before in _blocks(starts):
            within_reach = family.work[ends] <= family.work[before[-1]] + most_work
            for after in _blocks(ends[(ends > before[0]) & within_reach]):
                if time.monotonic() > deadline:
                    raise TimeoutError
                loads, so_far = family.loads(device, before, after), cost[source][before][:, None]
                totals = so_far + loads if problem.summed else np.maximum(so_far, loads)
                best = totals.min(axis=0)
                at_least = best + left[after] if problem.summed else best
                better = (best < cost[sink][after]) & (at_least <= bound)
                cost[sink][after[better]] = best[better]
                origin[sink][after[better]] = (source, device, 0)
                origin[sink][after[better], 2] = before[totals.argmin(axis=0)[better]]
    # Of equals the earliest, which has no device that gains nothing.
    least, index = min(cost[final][-1] for final in problem.lineup.finals), size - 1
    state = min(final for final in problem.lineup.finals if cost[final][-1] <= least * SLACK)
    chain = Chain(float(cost[state][index]), [])
    while state and math.isfinite(chain.cost):
        earlier, device, previous = map(int, origin[state][index])
        chain.stages.insert(0, (device, family.sets[index]))
        state, index = earlier, previous
    return chain if chain.stages else None
