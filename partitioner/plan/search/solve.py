"""A good pipeline at once, then a better one or a proof, within a time budget."""

import contextlib
import functools
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from partitioner.plan.search.chains import Chain, best_chain
from partitioner.plan.search.families import DownSets
from partitioner.plan.search.problem import Problem, Reduced

_MOST_DOWN_SETS = 100_000
# Down-sets times groups, which bounds the memory of the exact search.
_MOST_CELLS = 40_000_000
_MOST_PREFIXES = 2000
# The first plan has no deadline, so a wide lineup tries fewer: the next only if nothing fits.
_WIDE_PREFIXES = (100, 500)
_NEIGHBOURS = 400
_ROUNDS_WITHOUT_GAIN = 25


@dataclass(frozen=True)
class Solution:
    """Each stage's device and units, or no stages where nothing fits.

    `chain` says the same in the groups of `reduced`.
    """

    cost: float
    stages: list[tuple[int, list[int]]]
    proven: bool
    reduced: Reduced = field(compare=False, repr=False)
    chain: Chain | None = field(compare=False, repr=False)


def solve(problem: Problem, seconds: float, check: Callable[[], None] = lambda: None) -> Solution:
    """The first plan is found whatever the budget. `check` may raise to stop the search."""
    started = time.monotonic()
    need = max(problem.working, default=0)
    binds = any(sum(device.held) + need > device.memory for device in problem.devices)
    merged = Reduced(problem, merge_weighty=True)
    finer = Reduced(problem, merge_weighty=False) if binds else merged
    if len(finer.members) == len(merged.members):
        return _search(merged, started + seconds, check)
    # Where memory binds, an idle leaf may be better off on another device after all.
    first = _search(merged, started + seconds / 2, check)
    second = _search(finer, started + seconds, check, first.cost)
    return second if second.stages else replace(first, proven=second.proven)


def runners_up(problem: Problem, count: int) -> list[Solution]:
    """The best few pipelines along one order, no two of which share their cuts."""
    reduced = Reduced(problem, merge_weighty=False)
    down_sets = DownSets(reduced)
    most = _WIDE_PREFIXES[-1] if problem.lineup.is_wide else _MOST_PREFIXES
    family, found = _thinned(down_sets, down_sets.prefixes(), most), list[Solution]()
    while len(found) < count and (chain := best_chain(reduced, family)):
        found.append(solution_of(reduced, chain, proven=False))
        cuts = {done for _, done in chain.stages} - down_sets.level_ends
        if not cuts:
            break
        family -= cuts
    return found


def _search(
    reduced: Reduced, deadline: float, check: Callable[[], None], bound: float = math.inf
) -> Solution:
    if reduced.torn:
        return solution_of(reduced, None, proven=True)
    down_sets = DownSets(reduced)
    lineup, prefixes = reduced.problem.lineup, down_sets.prefixes()
    best = None
    for most in _WIDE_PREFIXES if lineup.is_wide else [_MOST_PREFIXES]:
        best = best or best_chain(reduced, _thinned(down_sets, prefixes, most), bound)
    if time.monotonic() > deadline:
        return solution_of(reduced, best, proven=False)
    width = max(len(reduced.members), 4 * len(lineup.finals))
    everything = down_sets.all(min(_MOST_DOWN_SETS, _MOST_CELLS // width))
    rng, stale, around = random.Random(0), 0, functools.cache(down_sets.around)
    tried = set[int]()
    if everything is None:
        most_stale = _ROUNDS_WITHOUT_GAIN
    else:  # one round before a large exact search tightens the bound that prunes it
        most_stale = 1 if len(everything) > _MOST_PREFIXES else 0
    with contextlib.suppress(TimeoutError):
        if lineup.is_wide and (everything is None or most_stale):
            family = _thinned(down_sets, prefixes)
            best = best_chain(reduced, family, best.cost if best else bound, deadline) or best
        while stale < most_stale:
            check()
            family = _thinned(down_sets, down_sets.prefixes(rng))
            for _, done in best.stages[:-1] if best else ():
                family |= around(done, _NEIGHBOURS)
            if lineup.most_stages == 2:  # a cut is then as good as it is, whatever else is tried
                family, tried = family - tried | down_sets.level_ends | {0}, tried | family
            found = best_chain(reduced, family, best.cost if best else bound, deadline)
            gained = found is not None and (best is None or found.cost < best.cost * (1 - 1e-9))
            best, stale = (found, 0) if gained else (best, stale + 1)
        if everything is not None:
            found = best_chain(reduced, everything, best.cost if best else bound, deadline)
            return solution_of(reduced, found or best, proven=True)
    return solution_of(reduced, best, proven=False)


def _thinned(down_sets: DownSets, prefixes: list[int], most: int = _MOST_PREFIXES) -> set[int]:
    step = math.ceil(len(prefixes) / most)
    return {*prefixes[::step], *down_sets.level_ends}


def solution_of(reduced: Reduced, chain: Chain | None, proven: bool) -> Solution:
    if chain is None:
        return Solution(math.inf, [], proven, reduced, None)
    stages, before = [], 0
    for device, done in chain.stages:
        added = done & ~before
        groups = (units for group, units in enumerate(reduced.members) if added >> group & 1)
        stages.append((device, sorted(unit for units in groups for unit in units)))
        before = done
    return Solution(chain.cost, stages, proven, reduced, chain)
