"""How the best plan compares with other stage counts, with replicas, and with not splitting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from typing_extensions import TypedDict

from partitioner.operations.proposing.candidates import Candidate, Judge
from partitioner.operations.proposing.codings import with_codings_of
from partitioner.plan.plan import Plan
from partitioner.plan.summary import Estimate
from partitioner.plan.target import CustomTarget
from partitioner.wording import decimal_size, setting

_MOST_STAGES_ON_CURVE = 8
_CLEARLY_WIDER = 1.01


class CurvePoint(TypedDict):
    stages: int
    throughput: float | None
    latency_ms: float | None


class FasterPlan(TypedDict):
    """The fastest plan that was found. It was passed over, since its cuts are worse."""

    throughput: float | None
    latency_ms: float | None
    proven_optimal: bool
    summary: str


def faster_plan(judge: Judge, best: Candidate, faster: Candidate) -> FasterPlan:
    gain = judge.cost(best) / judge.cost(faster) - 1
    theirs, ours = (sum(s["bytes"] for s in c.estimate["splits"]) for c in (faster, best))
    flaw = f"sends {decimal_size(theirs)} against {decimal_size(ours)}"
    if theirs <= ours * _CLEARLY_WIDER:
        flaw = "cuts inside a block" if judge.request.costs.graph.outline.blocks else "cuts wider"
    which = "The proven optimum" if faster.is_proven else "The fastest plan found"
    return {
        "throughput": faster.estimate["throughput"],
        "latency_ms": faster.estimate["latency_ms"],
        "proven_optimal": faster.is_proven,
        "summary": (
            f"{which} is {f'{gain:.1%}' if gain >= 0.001 else 'under 0.1%'} faster, but {flaw}. "
            f"{setting('margin', 0)} takes it."
        ),
    }


class Unsplit(TypedDict):
    """The estimate for the whole model on one of the targets."""

    target: str
    throughput: float
    latency_ms: float


def unsplit_on_each(judge: Judge) -> dict[CustomTarget, Unsplit]:
    """For the targets that can hold and run the whole model."""
    found = {}
    for target in dict.fromkeys(judge.request.targets):
        whole = judge.estimate(Plan.whole(judge.request.costs.graph, target))
        (stage,), rate, latency = whole["stages"], whole["throughput"], whole["latency_ms"]
        if rate and latency and stage["fits"] and not stage["obstacles"]:
            found[target] = Unsplit(target=target.name, throughput=rate, latency_ms=latency)
    return found


def over_limits(estimate: Estimate) -> Iterator[str]:
    for number, stage in enumerate(estimate["stages"], 1):
        if not stage["fits"]:
            need, limit = (
                decimal_size(n or 0) for n in (stage["memory_bytes"], stage["memory_limit"])
            )
            yield (
                f"Stage {number} does not fit: it needs an estimated {need}, and its limit is "
                f"{limit}. Let Stagecut choose the cuts, with `stages`."
            )


def padded(targets: Sequence[CustomTarget], count: int) -> list[CustomTarget]:
    """The last target stands in for further ones."""
    return [*targets, *[targets[-1]] * count][:count]


def generation_advice(judge: Judge, best: Candidate, curve: list[CurvePoint]) -> Iterator[str]:
    count, asked = len(best.plan.stages), len(judge.request.targets)
    streams = best.estimate["generation"]["streams"]
    if best.loss:
        if enough := [point["stages"] for point in curve if point["stages"] > count]:
            further = "" if judge.request.counts else " like the last"
            yield f"With further machines{further}, {enough[0]} stages would fit without loss."
    elif count == 1 and asked > 1:
        yield "Not splitting is best here."
    elif count > 1 and streams == 1 and curve[0]["stages"] == 1:
        yield (
            "With one stream only one stage works at a time, so splitting saves memory and no "
            "time. With more streams, the stages work side by side."
        )


def by_stage_count(judge: Judge, best: Candidate) -> dict[int, Candidate]:
    """Other stage counts, each from a quick search. Those with which nothing fits are left out."""
    request, found = judge.request, {}
    most = len(request.targets) if request.counts else _MOST_STAGES_ON_CURVE
    for count in range(1, min(most, len(request.costs.graph.operations)) + 1):
        if request.counts:
            other = replace(request, counts=range(count, count + 1))
        else:
            targets = padded(request.targets, count)
            other = replace(request, targets=targets, for_latency=False, pinned=())
        if count != len(best.plan.stages):
            found[count] = (
                judge.quickly(other) if best.loss else with_codings_of(best, judge, other)
            )
    found[len(best.plan.stages)] = None if best.loss else best
    return {count: candidate for count, candidate in found.items() if candidate}


def curve_of(by_count: dict[int, Candidate]) -> list[CurvePoint]:
    estimates = ((count, by_count[count].estimate) for count in sorted(by_count))
    return [
        {"stages": count, "throughput": own["throughput"], "latency_ms": own["latency_ms"]}
        for count, own in estimates
    ]


def advice_on(judge: Judge, best: Candidate, wholes: dict[CustomTarget, Unsplit]) -> list[str]:
    request, count, rate = judge.request, len(best.plan.stages), best.estimate["throughput"]
    graph = request.costs.graph
    if count == 1:
        return ["Not splitting is best here."] if len(request.targets) > 1 else []
    if rate is None or request.for_latency:
        return []
    able = {target: whole["throughput"] for target, whole in wholes.items()}
    if not able:
        return ["The whole model fits on none of these targets, so it has to be split."]
    advice = []
    fastest = max(able, key=able.__getitem__)
    local = not any(t.is_emulated or t.threads or t.machine_name for t in request.targets)
    unsplit = judge.estimate(Plan.whole(graph, fastest), [count] if local else None)["throughput"]
    if unsplit and unsplit >= rate:
        where = f"with the same {count} cores" if local else f"on '{fastest.name}' alone"
        advice.append(f"Not splitting would be faster: about {unsplit:,.0f} samples/s {where}.")
    replicas = sum(able.get(target, 0.0) for target in request.targets)
    if replicas > rate and able.keys() == set(request.targets) and not request.shares_machines:
        advice.append(
            f"The whole model fits on each target, and {len(request.targets)} independent replicas "
            f"would give about {replicas:,.0f} samples/s, against {rate:,.0f}."
        )
    return advice
