"""Spend an allowed error on speed: splits in float16 or int8, as far as the samples bear it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from typing_extensions import TypedDict

from partitioner.operations.proposing.budget import Budget
from partitioner.operations.proposing.candidates import Candidate, Judge
from partitioner.plan.plan import Plan
from partitioner.plan.request import Request
from partitioner.plan.sending import Coding

# From the coarsest.
_FINER: dict[Coding, Coding | None] = {"int8": "float16", "float16": None}
# A smaller gain is not worth any error.
_LEAST_GAIN = 1.01
_MOST_TRIALS = 6


class TransferTrial(TypedDict):
    """Each split's coding, and the outputs' measured relative error, unless it failed to verify."""

    codings: list[Coding | None]
    error: float | None
    kept: bool


class TransferChoice(TypedDict):
    """`error` is that of the trial that was kept. Without one, all splits are exact."""

    max_error: float
    error: float | None
    trials: list[TransferTrial]
    summary: str


def choose_codings(
    budget: Budget, judge: Judge, exact: Candidate, seconds: float
) -> tuple[Candidate, TransferChoice]:
    """Plans that are faster than the `exact` one are tried, the fastest first."""
    trials, progress, max_error = list[TransferTrial](), judge.progress, budget.max_error
    measured = f"measured on {budget.basis(exact.plan)}"
    waiting = _faster_than(exact, judge, seconds)
    summary = "All splits stay exact, as neither float16 nor int8 would make the plan faster."
    if waiting and not (budget.has_samples or judge.request.costs.graph.decoder):
        waiting = []
        summary = (
            "All splits stay exact. float16 or int8 would be faster, but their error is measured "
            "on real samples. Give some (`inputs`)."
        )
    while waiting:
        if len(trials) == _MOST_TRIALS - 1:  # the last goes to the likeliest
            waiting = [min(waiting, key=_coarseness)]
        candidate = waiting.pop(0)
        with progress.part(len(trials), _MOST_TRIALS):
            outcome = budget.measure(candidate.plan)
        codings, error = _codings(candidate), outcome.error
        trials.append({"codings": codings, "error": error, "kept": outcome.is_within})
        if outcome.is_within:
            candidate = _changed(candidate, judge, {})  # the trial has measured its bytes
            summary = (
                f"With {_named(codings)}, the estimate is {judge.speed(candidate)}, against "
                f"{judge.speed(exact)}."
            )
            return candidate, TransferChoice(
                max_error=max_error, error=error, trials=trials, summary=summary
            )
    if trials:
        least = min(trials, key=lambda trial: trial["error"] or math.inf)
        harm = "the plan fails verification"
        if error := least["error"]:
            harm = f"the outputs' error is {error:.2g}, over the {max_error:g} allowed, {measured}"
        summary = f"All splits stay exact. With {_named(least['codings'])}, {harm}."
    return exact, {"max_error": max_error, "error": None, "trials": trials, "summary": summary}


def with_codings_of(best: Candidate, judge: Judge, request: Request) -> Candidate | None:
    """A rival that may send as coarsely as the best plan does. Its error is not measured."""
    coding = coarsest_coding(best)
    rival = judge.quickly(replace(request, coding=coding), best.loss)
    return _coded(rival, judge, coding) if rival and coding else rival


def coarsest_coding(candidate: Candidate) -> Coding | None:
    return next((coding for coding in _FINER if coding in _codings(candidate)), None)


def has_links(request: Request) -> bool:
    return any(request.machine(target).bandwidth_mbps for target in request.targets)


def _faster_than(exact: Candidate, judge: Judge, seconds: float) -> list[Candidate]:
    request = judge.request
    if not has_links(request):
        return []
    found: dict[Plan, Candidate] = {}
    for coding in _FINER:
        # Other cuts may be best once less crosses them.
        moved = judge.search(replace(request, coding=coding), seconds / 4, bool(exact.loss))
        coded = min((_coded(start, judge, coding) for start in (exact, moved)), key=judge.cost)
        found |= {step.plan: step for step in _stepping_back(coded, judge)}
    faster = (c for c in found.values() if judge.cost(c) * _LEAST_GAIN < judge.cost(exact))
    return sorted((c for c in faster if any(_codings(c))), key=judge.cost)


def _coded(start: Candidate, judge: Judge, coding: Coding) -> Candidate:
    """In this coding where a split crosses a link, and in a finer one where that is as fast."""
    hosts = judge.request.costs.hosts
    links = [s.custom and hosts.priced(s.custom).bandwidth_mbps for s in start.plan.stages]
    splits = [number for number, ends in enumerate(pairwise(links), 1) if any(ends)]
    current = _changed(start, judge, dict.fromkeys(splits, coding))
    least = judge.cost(current)
    for split in splits:
        for finer in ("float16", None) if coding == "int8" else (None,):
            trial = _changed(current, judge, {split: finer})
            if judge.cost(trial) <= least * _LEAST_GAIN:
                current, least = trial, min(least, judge.cost(trial))
    return current


def _stepping_back(current: Candidate, judge: Judge) -> Iterator[Candidate]:
    """Each time, half of the coarsest splits get finer: those that lose least by it."""
    for coding, finer in _FINER.items():
        while splits := [n for n, own in enumerate(_codings(current), 1) if own == coding]:
            yield current
            costs = {n: judge.cost(_changed(current, judge, {n: finer})) for n in splits}
            cheapest = sorted(splits, key=costs.__getitem__)[: math.ceil(len(splits) / 2)]
            current = _changed(current, judge, dict.fromkeys(cheapest, finer))


def _changed(start: Candidate, judge: Judge, codings: dict[int, Coding | None]) -> Candidate:
    judge.progress.check()
    plan = start.plan.with_transfers(codings)
    return replace(start, plan=plan, estimate=judge.estimate(plan), is_proven=False, faster=None)


def _codings(candidate: Candidate) -> list[Coding | None]:
    return [stage.transfer for stage in candidate.plan.stages[:-1]]


def _coarseness(candidate: Candidate) -> list[int]:
    return [_codings(candidate).count(coding) for coding in _FINER]


def _named(codings: list[Coding | None]) -> str:
    return ", ".join(f"split {n} in {coding}" for n, coding in enumerate(codings, 1) if coding)
