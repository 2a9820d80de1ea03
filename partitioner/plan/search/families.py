"""Families of down-sets. Each down-set is an integer with a bit for each group."""

import heapq
import random
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from partitioner.plan.search.problem import Reduced


class DownSets:
    def __init__(self, reduced: Reduced) -> None:
        self._reduced = reduced
        self._count = len(reduced.members)
        self.everything = (1 << self._count) - 1
        of_level: dict[int, int] = {}
        for group, level in enumerate(reduced.levels):
            of_level[level] = of_level.get(level, 0) | 1 << group
        # A group needs its parents, and every group of a lower level.
        below = {
            level: sum(m for other, m in of_level.items() if other < level) for level in of_level
        }
        self.level_ends = {below[level] | of_level[level] for level in of_level}
        self._above = {n: self.everything & ~(below[n] | of_level[n]) for n in of_level}
        self._needs = [
            sum(1 << parent for parent in parents) | below[level]
            for parents, level in zip(reduced.parents, reduced.levels, strict=True)
        ]

    def prefixes(self, rng: random.Random | None = None) -> list[int]:
        """Of the groups' own order, or of a random one that tends to finish branches."""
        reduced = self._reduced
        waiting = [len(parents) for parents in reduced.parents]
        ready = [(reduced.levels[g], g * 1.0, g) for g in range(self._count) if not waiting[g]]
        heapq.heapify(ready)
        order: list[int] = []
        depth_first = rng.random() if rng else 0.0
        while ready:
            group = heapq.heappop(ready)[2]
            order.append(1 << group)
            for child in reduced.children[group]:
                waiting[child] -= 1
                if not waiting[child]:
                    key = child if rng is None else rng.random() - depth_first * len(order)
                    heapq.heappush(ready, (reduced.levels[child], key, child))
        return [0, *accumulate(order)]

    def all(self, most: int) -> list[int] | None:
        """Every down-set, or None if there are more than `most`."""
        return list(self._growing()) if self._are_at_most(most) else None

    def _are_at_most(self, most: int) -> bool:
        """Counts them without listing them: group by group, by what those left out rule out."""
        reduced = self._reduced
        order = [(b ^ a).bit_length() - 1 for a, b in pairwise(self.prefixes())]
        ruled_out = [0] * self._count
        for group in reversed(order):
            ruled_out[group] = self._above[reduced.levels[group]]
            for child in reduced.children[group]:
                ruled_out[group] |= 1 << child | ruled_out[child]
        counts = {0: 1}
        for group in order:
            earlier, counts = counts, defaultdict(int)
            for barred, count in earlier.items():
                counts[barred & ~(1 << group)] += count
                if not barred >> group & 1:
                    counts[barred | ruled_out[group]] += count
            if sum(counts.values()) > most:
                return False
        return True

    def _growing(self) -> Iterator[int]:
        queue, seen = deque([(0, self._addable(0, range(self._count)))]), {0}
        while queue:
            current, addable = queue.popleft()
            yield current
            for group in addable:
                if (larger := current | 1 << group) not in seen:
                    seen.add(larger)
                    nearby = {*addable, *self._reduced.children[group]}
                    candidates = range(self._count) if larger in self.level_ends else nearby
                    queue.append((larger, self._addable(larger, candidates)))

    def _addable(self, current: int, candidates: Iterable[int]) -> list[int]:
        return [g for g in candidates if not current >> g & 1 and not self._needs[g] & ~current]

    def around(self, centre: int, most: int) -> set[int]:
        """The down-sets nearest to `centre`, by adding or removing one group at a time."""
        queue, seen = deque([(centre, self._changeable(centre, range(self._count)))]), {centre}
        while queue and len(seen) < most:
            current, changeable = queue.popleft()
            for group in changeable:
                if (other := current ^ 1 << group) not in seen:
                    seen.add(other)
                    reduced, is_end = self._reduced, {current, other} & self.level_ends
                    near = {*changeable, *reduced.parents[group], *reduced.children[group]}
                    candidates = range(self._count) if is_end else sorted(near)
                    queue.append((other, self._changeable(other, candidates)))
        return seen

    def _changeable(self, current: int, candidates: Sequence[int]) -> list[int]:
        """The groups that can be added, and then those that can be removed."""
        removable = (g for g in candidates if current >> g & 1 and not current & self._needers[g])
        return [*self._addable(current, candidates), *removable]

    @cached_property
    def _needers(self) -> list[int]:
        reduced = self._reduced
        return [
            sum(1 << child for child in children) | self._above[level]
            for children, level in zip(reduced.children, reduced.levels, strict=True)
        ]
