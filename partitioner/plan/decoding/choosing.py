"""Which of a set of machines a language model should use, in which order and with which cuts.

Each conversation gets a token in a period: the longer of a step's way round all stages, and the
time that the busiest stage needs for all groups' steps. Whether some plan keeps to a period is a
question of the least sum, so the best period is found by bisection.
"""

import math
import time
from itertools import groupby

import numpy as np

from partitioner.plan.decoding.search import Run, Search, Tables, loss_of

# The search takes twice as long for each further one.
MOST_MACHINES = 8
_PRECISION = 0.005
# The shares of a period that are given for a cut between blocks, and to keep memory spare.
_DRAWBACK, _FULL = 0.01, 0.05
_STEEP = 8


def choose(search: Search, lossy: bool, seconds: float) -> list[Run] | None:
    """Past `seconds`, it settles for the first plan of each number of groups."""
    request, deadline, allowed = search.request, time.monotonic() + seconds, search.allowed(lossy)
    if not (fitting := search.cheapest(allowed)):
        return None

    def groups_of(count: int) -> int:
        return 1 if request.for_latency else search.usage.groups(request.costs.graph, count)

    best, high = None, math.inf
    for groups, same in groupby(request.counts or (), groups_of):
        counts = list(same)
        rounds = _Rounds(search, allowed, groups, range(counts[0], counts[-1] + 1))
        low, trial = 0.0, high * (1 - _PRECISION)
        while True:
            runs = rounds.shortest(trial)
            if runs and loss_of(runs) == loss_of(fitting) and rounds.trip(runs) <= trial:
                best, high = (rounds, runs), rounds.period(runs)
                low = max(low, rounds.trip(runs))  # a tighter limit cannot shorten the way round
            else:
                low = trial
            if low >= high * (1 - _PRECISION) or time.monotonic() > deadline:
                break
            trial = (low + high) / 2
    assert best is not None
    return best[0].tidied(best[1])


class _Rounds:
    """Plans of `counts` stages, whose conversations go round in so many `groups`."""

    def __init__(self, search: Search, allowed: Tables, groups: int, counts: range) -> None:
        self._search, self._allowed, self._groups, self._counts = search, allowed, groups, counts
        rows = 1 if search.request.for_latency else search.usage.streams / groups
        loads = {option: search.load(option.target, rows) for option in allowed}
        self._trips = {o: load.total + search.latency(o.target) for o, load in loads.items()}
        self._busy = {option: groups * load.period for option, load in loads.items()}

    def trip(self, runs: list[Run]) -> float:
        return float(sum(self._trips[run.option][run.span] for run in runs))

    def period(self, runs: list[Run]) -> float:
        return max(self.trip(runs), *(float(self._busy[run.option][run.span]) for run in runs))

    def shortest(self, period: float) -> list[Run] | None:
        """The shortest way round, over stages that each keep to the period."""
        scale = max(trips.max() for trips in self._trips.values())
        prices = {option: trips / scale for option, trips in self._trips.items()}
        return self._within(period, prices, self._counts)

    def tidied(self, runs: list[Run]) -> list[Run]:
        """About as fast on these machines, with cuts between blocks and none filled to the brim."""
        search, period, prices = self._search, self.period(runs), Tables()
        about_equal = search.about_equal
        for option in (run.option for run in runs):
            fill = np.minimum(1, search.fill(option.target, search.usage))
            busy = np.minimum(about_equal, self._busy[option] / period) * (self._groups > 1)
            tightness = _FULL * (fill**_STEEP + busy**_STEEP)
            prices[option] = self._trips[option] / period + _DRAWBACK * search.drawbacks + tightness
        tidy = self._within(period * about_equal, prices, range(len(runs), len(runs) + 1))
        return tidy if tidy and self.period(tidy) <= period * about_equal else runs

    def _within(self, period: float, prices: Tables, counts: range) -> list[Run] | None:
        limited = {
            option: np.where(self._busy[option] <= period, self._allowed[option] + price, np.inf)
            for option, price in prices.items()
        }
        return self._search.cheapest(limited, counts)
