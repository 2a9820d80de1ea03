"""Families of down-sets. Each down-set is an integer with a bit for each group."""

import heapq
import random
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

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
        found = list(islice(self._growing(), most + 1))
        return found if len(found) <= most else None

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
        queue, seen = deque([centre]), {centre}
        while queue and len(seen) < most:
            current = queue.popleft()
            needed = 0
            for group in range(self._count):
                needed |= self._needs[group] if current >> group & 1 else 0
            removable = [g for g in range(self._count) if (current & ~needed) >> g & 1]
            for group in (*self._addable(current, range(self._count)), *removable):
                if (other := current ^ 1 << group) not in seen:
                    seen.add(other)
                    queue.append(other)
        return seen
