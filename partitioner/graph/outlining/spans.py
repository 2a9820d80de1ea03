"""An order of the operations that keeps scopes together, and the scopes as stretches of it."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from partitioner.graph.outlining.links import Links
from partitioner.graph.outlining.scopes import Path

# Neighbouring operations of one scope, or of none.
Run = tuple[str | None, list[int]]


@dataclass(slots=True)
class Span:
    """A block in the making. Its positions count operations alone."""

    name: str
    start: int
    end: int
    children: list["Span"] = field(default_factory=list)
    label: str = ""
    series: str | None = None

    def __len__(self) -> int:
        return self.end - self.start

    def walk(self) -> Iterator["Span"]:
        pending = [self]
        while pending:
            yield (span := pending.pop())
            pending += reversed(span.children)


def arrange(links: Links, paths: list[Path], rows: list[int]) -> tuple[list[int], Span]:
    """`rows` are in topological order. A scope that is left and entered again gets two spans."""
    order: list[int] = []

    def place(name: str, members: list[int], depth: int) -> Span:
        span = Span(name, len(order), len(order) + len(members))
        scopes = [paths[row][depth] if len(paths[row]) > depth else None for row in members]
        if not any(scopes):
            order.extend(members)
            return span
        runs, start = [], 0
        for scope, same in groupby(scopes):
            end = start + len(list(same))
            runs.append((scope, members[start:end]))
            start = end
        named = [scope for scope, _ in runs if scope]
        for scope, run in runs if len(named) == len(set(named)) else _gathered(links, runs):
            if scope:
                span.children.append(place(scope, run, depth + 1))
            else:
                order.extend(run)
        return span

    return order, place("", rows, 0)


def _gathered(links: Links, runs: list[Run]) -> list[Run]:
    """Each scope waits until it can run whole. Where none can, the earliest run goes alone."""
    runs = [part for run in runs for part in ([run] if run[0] else [(None, [r]) for r in run[1]])]
    firsts: dict[str | int, int] = {}
    # A unit is a scope or a loose node, and goes by its first run.
    unit_of = [firsts.setdefault(scope or index, index) for index, (scope, _) in enumerate(runs)]
    run_of = {row: index for index, (_, rows) in enumerate(runs) for row in rows}
    parts: dict[int, list[int]] = {unit: [] for unit in firsts.values()}
    waits = dict.fromkeys(parts, 0)
    awaited_by: list[list[int]] = [[] for _ in runs]
    for index, (_, rows) in enumerate(runs):
        unit = unit_of[index]
        parts[unit].append(index)
        for needed in {run_of.get(parent) for row in rows for parent in links.parents[row]}:
            if needed is not None and unit_of[needed] != unit:
                waits[unit] += 1
                awaited_by[needed].append(unit)

    ready = [unit for unit, count in waits.items() if not count]
    placed: dict[int, None] = {}
    left = (index for index in range(len(runs)) if index not in placed)
    while len(placed) < len(runs):
        for index in parts[heapq.heappop(ready)] if ready else [next(left)]:
            if index not in placed:
                placed[index] = None
                for unit in awaited_by[index]:
                    waits[unit] -= 1
                    if not waits[unit]:
                        heapq.heappush(ready, unit)
    merged = groupby((runs[index] for index in placed), key=lambda run: run[0])
    return [(scope, [row for _, rows in same for row in rows]) for scope, same in merged]


def hoisted(links: Links, shared: set[int]) -> list[int]:
    """All operations, with the `shared` ones together and as early as what they read allows."""
    rows = range(len(links.nodes))
    read = (parent for row in shared for parent in links.parents[row] if parent not in shared)
    last = max(read, default=-1)
    return sorted(rows, key=lambda row: last + 0.5 if row in shared and row > last else row)
