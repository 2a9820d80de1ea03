"""The planner against brute force, on small random problems."""

import math
import random
from dataclasses import replace
from itertools import product

import pytest

from partitioner.plan.search import solve as solving
from partitioner.plan.search.problem import Device, Flow, Lineup, Problem
from partitioner.plan.search.solve import solve


def random_problem(rng, units):
    parents = [
        rng.sample(range(unit), min(unit, rng.choice([0, 1, 1, 2]))) for unit in range(units)
    ]
    readers = [{unit, *(n for n in range(units) if unit in parents[n])} for unit in range(units)]
    idle = [rng.random() < 0.2 for _ in range(units)]
    held = [rng.choice([0, 1, 3]) for _ in range(units)]
    devices = [
        Device(
            [
                0 if idle[u] else math.inf if rng.random() < 0.06 else rng.uniform(1, 9)
                for u in range(units)
            ],
            held,
            rng.choice([math.inf, 7, 9]),
            rng.choice([0, 0.5, 2]),
            rng.choice([0, 1]),
        )
        for _ in range(3)
    ]
    pinned = rng.choice([0, 0, 0, 2])
    return Problem(
        devices,
        rng.choice([Lineup.in_order([[0], [1], [2]], optional=True), Lineup.from_pool([2, 1, 0])]),
        [(parent, unit) for unit in range(units) for parent in parents[unit]],
        [Flow(frozenset(own), rng.uniform(0, 3), rng.random() < 0.2) for own in readers],
        [rng.choice([0, 0, 2]) for _ in range(units)],
        [int(0 < pinned <= unit) for unit in range(units)],
        [tuple(rng.sample(range(units), 2))] * rng.choice([0, 1]),
        summed=rng.random() < 0.4,
    )


def with_links(rng, problem):
    """Each device has a link, the model has inputs, and the devices may be a set to choose from."""
    units = range(len(problem.levels))
    fed = [Flow(frozenset(rng.sample(units, n)), rng.uniform(0, 3), True, True) for n in (1, 2)]
    counts = rng.choice([range(1, 4), range(1, 3), range(3, 4)])
    # An idle unit joins its neighbour, so it cannot fill a stage that must be there.
    least = 0.1 if counts[0] > 1 else 0
    devices = [
        replace(d, link_per_byte=rng.choice([0, 2, 6]), times=[max(least, t) for t in d.times])
        for d in problem.devices
    ]
    lineup = rng.choice([problem.lineup, *[Lineup.choosing([[0], [1], [2]], counts)] * 2])
    lineup = replace(lineup, is_wide=rng.random() < 0.5)
    return replace(problem, devices=devices, lineup=lineup, flows=[*problem.flows, *fed])


def cost_of(problem, stages):
    """Written from the definition, sharing nothing with the planner."""
    place = {unit: index for index, (_, units) in enumerate(stages) for unit in units}
    if any(place[a] > place[b] for a, b in problem.order) or any(
        place[a] != place[b] for a, b in problem.ties
    ):
        return math.inf
    levels = [problem.levels[unit] for _, units in stages for unit in units]
    loads = []
    for number, units in stages:
        device, own = problem.devices[number], set(units)
        memory = sum(device.held[u] for u in own) + max(problem.working[u] for u in own)
        if (
            memory > device.memory
            or len({problem.levels[u] for u in own}) > 1
            or levels != sorted(levels)
        ):
            return math.inf
        moved = [f for f in problem.flows if f.units & own and (f.external or f.units - own)]
        sent = sum(f.size for f in moved if min(f.units) in own and not f.is_fed)
        received = sum(f.size for f in moved) - sent
        work = (
            device.fixed + sum(device.times[u] for u in own) + device.per_byte * (sent + received)
        )
        parts = [work, device.link_per_byte * sent, device.link_per_byte * received]
        loads.append(sum(parts) if problem.summed else max(parts))
    return sum(loads) if problem.summed else max(loads)


def lineups(lineup, state=0):
    yield from [[]] if state in lineup.finals else []
    for source, sink, device in lineup.moves:
        yield from ([device, *rest] for rest in lineups(lineup, sink)) if source == state else ()


def brute_force(problem):
    units = range(len(problem.levels))
    return min(
        cost_of(
            problem,
            [(device, [u for u in units if where[u] == n]) for n, device in enumerate(devices)],
        )
        for devices in lineups(problem.lineup)
        for where in product(range(len(devices)), repeat=len(units))
        if len(set(where)) == len(devices)
    )


@pytest.mark.parametrize("seed", range(120))
def test_the_planner_equals_brute_force(seed):
    problem = random_problem(random.Random(seed), 7)
    solution = solve(problem, 60)
    assert solution.proven
    assert solution.cost == pytest.approx(brute_force(problem))
    if solution.stages:
        assert cost_of(problem, solution.stages) == pytest.approx(solution.cost)


@pytest.mark.parametrize("seed", range(120))
def test_with_links_that_overlap_computing_it_equals_brute_force(seed):
    rng = random.Random(seed)
    problem = with_links(rng, random_problem(rng, 6))
    solution = solve(problem, 60)
    assert solution.proven
    assert solution.cost == pytest.approx(brute_force(problem))
    if solution.stages:
        assert cost_of(problem, solution.stages) == pytest.approx(solution.cost)


def test_without_room_for_a_proof_it_still_improves_and_says_so(monkeypatch):
    # Only a cut that takes part of each of two parallel chains is balanced.
    times = [5, 4, 1, 2]
    problem = Problem(
        [Device(times, [0] * 4)], Lineup.from_pool([2]), [(0, 1), (2, 3)], [], [0] * 4, [0] * 4
    )
    assert (solve(problem, 0).cost, solve(problem, 0).proven) == (7, False)
    monkeypatch.setattr(solving, "_MOST_DOWN_SETS", 2)
    assert (solve(problem, 60).cost, solve(problem, 60).proven) == (6, False)
