"""Among pipelines that are about as fast as the best, the one with the best cuts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import or_
from typing import Any

import numpy as np

from partitioner.plan.search.chains import SLACK, Chain, Family
from partitioner.plan.search.problem import Reduced
from partitioner.plan.search.solve import Solution, solution_of

_MOST_CUTS = 500
# A message costs about this many bytes by itself, so tiny cuts are all alike.
_MESSAGE_BYTES = 1000
# Each percent of speed that is given must save about this many percent of a cut's bytes.
_SPEED_PRICE = 10
# The slowest stage is limited to each of these shares of the margin in turn.
_STEPS = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
# A sum cannot be limited stage by stage, so its price rises instead.
_RISES = (1, 4, 16, 64)
# Of cuts that are otherwise alike, those that leave the stages more even.
_EVENNESS = 1e-3


@dataclass(frozen=True)
class Places:
    """The units in a topological `order`. The bytes of a cut after the first n count `factors[n]`
    times, and those of any other cut count `elsewhere` times."""

    order: Sequence[int]
    factors: Sequence[float]
    elsewhere: float


def narrowed(solution: Solution, places: Places, margin: float) -> Solution:
    """On the same devices, and costing at most `margin` more. A proof holds only at no cost."""
    reduced, chain = solution.reduced, solution.chain
    if chain is None or len(chain.stages) < 2 or not margin or not chain.cost:
        return solution
    own = [done for _, done in chain.stages]
    factors = _candidates(reduced, places)
    family = Family(reduced, {0, *own, *factors})
    counted = np.array([factors.get(done, places.elsewhere) for done in family.sets])
    prices = np.log(counted * (family.made_frontier + _MESSAGE_BYTES))
    devices, every = [device for device, _ in chain.stages], np.arange(len(family.sets))
    # As multiples of the fastest plan's cost.
    loads = {device: family.loads(device, every, every) / chain.cost for device in set(devices)}
    is_summed = reduced.problem.summed

    def slowdown(ends: list[int]) -> float:
        stages = zip(devices, pairwise([0, *ends]), strict=True)
        shares = [loads[device][span] for device, span in stages]
        return float(sum(shares) if is_summed else max(shares))

    def trials() -> Iterator[dict[int, Any]]:
        for rise in _RISES if is_summed else ():
            yield {device: rise * _SPEED_PRICE * load for device, load in loads.items()}
        for step in () if is_summed else _STEPS:
            limit = (1 + step * margin) * SLACK
            yield {d: np.where(s <= limit, _EVENNESS * s**2, math.inf) for d, s in loads.items()}

    found = [_cheapest([tables[device] for device in devices], prices) for tables in trials()]
    allowed = [ends for ends in found if slowdown(ends) <= (1 + margin) * SLACK]
    if not allowed:
        return solution
    best = min(allowed, key=lambda ends: prices[ends].sum() + _SPEED_PRICE * slowdown(ends))
    stages = [(device, family.sets[end]) for device, end in zip(devices, best, strict=True)]
    is_proven = solution.proven and slowdown(best) <= SLACK
    return solution_of(reduced, Chain(chain.cost * slowdown(best), stages), is_proven)


def _candidates(reduced: Reduced, places: Places) -> dict[int, float]:
    """Down-sets along the order, with their factors. Of many, the best of each stretch."""
    count = len(places.order)
    position = np.argsort(places.order)
    firsts = np.array([position[units].min() for units in reduced.members])
    lasts = np.array([position[units].max() for units in reduced.members])
    is_open = np.ones(count + 1, bool)
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        is_open[first + 1 : last + 1] = False
    changes = np.zeros(count + 2)
    for flow in reduced.flows:
        if not flow.is_fed:
            groups = list(flow.units)
            changes[firsts[groups].min() + 1] += flow.size
            changes[count + 1 if flow.external else lasts[groups].max() + 1] -= flow.size
    prices = (changes.cumsum()[:-1] + _MESSAGE_BYTES) * np.array(places.factors)
    open_cuts = np.flatnonzero(is_open)
    stretches = np.array_split(open_cuts, min(_MOST_CUTS, len(open_cuts)))
    cuts = [int(stretch[prices[stretch].argmin()]) for stretch in stretches]
    in_order = np.argsort(firsts)
    done = [0, *accumulate((1 << group for group in in_order.tolist()), or_)]
    groups_before = np.searchsorted(firsts[in_order], cuts).tolist()
    return {done[n]: places.factors[cut] for n, cut in zip(groups_before, cuts, strict=True)}


def _cheapest(tables: Sequence[Any], prices: Any) -> list[int]:
    """Each stage's end, for the least sum of the stages' tables and the ends' prices."""
    least = np.full(len(prices), math.inf)
    least[0], origins = 0, []
    for table in tables:
        totals = least[:, None] + table
        origins.append(totals.argmin(axis=0))
        least = totals.min(axis=0) + prices
    ends = [len(prices) - 1]
    for origin in reversed(origins[1:]):
        ends.insert(0, int(origin[ends[0]]))
    return ends
