"""Measurements arranged for people: stages, baselines, a timeline and one plain sentence."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, cast

from partitioner.execution.benchmark import trust
from partitioner.execution.benchmark.baseline import Baseline, Gains, gains_of
from partitioner.execution.benchmark.driver import Measurements
from partitioner.execution.benchmark.emulation import has_link
from partitioner.execution.benchmark.measure import Measured
from partitioner.execution.benchmark.predicted import BenchmarkStage, beside
from partitioner.execution.benchmark.rivals import FASTEST, REPLICAS, UNSPLIT
from partitioner.execution.benchmark.room import Skipped
from partitioner.execution.benchmark.tally import Passage, Trace
from partitioner.execution.benchmark.trace import Span
from partitioner.execution.cores import cores_of
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import StageEstimate
from partitioner.progress import FirstFigure
from partitioner.wording import figure, name_some, plural

# Rounds of one pipeline differ by about this much, so a smaller gap proves nothing.
_SAME_WITHIN = 0.05


class Report(Measurements):
    """`speedup` is the pipeline's throughput over the unsplit model's, if that was measured.

    Figures that cannot be `trusted` have a `warning`, which says why and what to do.
    """

    stages: list[BenchmarkStage]
    baselines: list[Baseline]
    # Absent from results of version 0.1.0.
    skipped_baselines: NotRequired[list[Skipped]]
    gains: NotRequired[Gains | None]
    trusted: NotRequired[bool]
    warning: NotRequired[str | None]
    speedup: float | None
    timeline: list[Span]
    summary: str


def first_figure(figures: Measurements, plan: Plan, streams: int | None = None) -> FirstFigure:
    rate, latency = figures["throughput"], figures["latency_ms"]["p50"]
    what = f"{rate:,.1f} samples/s, and {latency:,.2f} ms for a batch"
    if streams:
        what = f"{rate:,.1f} tokens/s in {plural(streams, 'stream')}"
    warning = trust.warning([("the pipeline", figures)])
    emulated = " (emulated)" if plan.is_emulated else ""
    message = f"The pipeline alone, in a first round{emulated}: {what}. The baselines follow."
    found: FirstFigure = {
        "message": f"{message} {warning}" if warning else message,
        "basis": "emulated" if plan.is_emulated else "measured",
        "throughput": rate,
        "latency_ms": latency,
        "warning": warning,
    }
    return {**found, "streams": streams} if streams else found


def warning_of(pipeline: Measured, baselines: Mapping[str, Baseline]) -> str | None:
    others = [(baseline["label"], baseline) for baseline in baselines.values()]
    return trust.warning([(pipeline.contender.label, pipeline.figures)], others)


def compose(
    pipeline: Measured,
    by_name: Mapping[str, Baseline],
    skipped: list[Skipped],
    estimates: Sequence[StageEstimate],
    at_once: int | None = None,
) -> Report:
    """`at_once` of the pipeline's stages work together, or all."""
    plan, always = pipeline.contender.plan, (UNSPLIT, FASTEST, REPLICAS)
    baselines = [own for name, own in by_name.items() if name in always or "same_as" not in own]
    gains = gains_of(pipeline.figures["throughput"], plan, by_name)
    stages = [beside(*both) for both in zip(pipeline.stages, estimates, strict=True)]
    speedup, limit = None, _limit(stages, plan, at_once or len(stages))
    if baselines and baselines[0]["name"] == UNSPLIT:
        speedup = pipeline.figures["throughput"] / baselines[0]["throughput"]
        summary = _outcome(limit, pipeline.figures["throughput"], baselines)
        summary += _shared_out(gains, plan, baselines[0])
    else:
        unsplit = next(other for other in skipped if other["name"] == UNSPLIT)
        summary = f"{limit}. " if limit else ""
        summary += f"There is no speed-up to give, as {unsplit['label']} was skipped. "
        summary += unsplit["reason"]
    if baselines and any(stage.machine.is_emulated for stage in plan.stages):
        summary += " Only the pipeline is slowed by emulated links and devices."
    if names := _machines(stages):
        summary += f" It was measured on {names}"
        summary += "; the baselines ran on this computer." if baselines else "."
    if warning := warning_of(pipeline, by_name):
        summary += f" {warning}"
    return {
        **pipeline.figures,
        "stages": stages,
        "baselines": baselines,
        "skipped_baselines": skipped,
        "speedup": speedup,
        "gains": gains,
        "trusted": not warning,
        "warning": warning,
        "timeline": _timeline([stage["trace"] for stage in pipeline.stages], plan),
        "summary": summary,
    }


def notices(result: Report, plan: Plan, at_once: int | None = None) -> list[str]:
    stages, notes = result["stages"], [warning] if (warning := result["warning"]) else []
    cores = len({core for stage in stages for core in cores_of(stage)})
    if (at_once or len(stages)) > cores:
        notes.append(
            f"{len(stages)} stages ran on {plural(cores, 'core')}, so some shared one, "
            "and their compute times include waiting for it."
        )
    alone = [other for other in result["baselines"] if not other["took_turns"]]
    notes += [
        f"The figure of {other['label']} is from a benchmark on {other['measured_at'][:10]}, as "
        "it was far behind. To measure it again, set `remeasure`."
        for other in alone
        if "measured_at" in other
    ]
    if apart := [other["label"] for other in alone if "measured_at" not in other]:
        notes.append(
            f"Memory was too short to hold all at once, so {' and '.join(dict.fromkeys(apart))} "
            "ran after the pipeline, and not in turns with it. A change in the machine's speed "
            "may favour either."
        )
    if shared := _machines(
        [stage for stage in stages if "ran_on" in stage and stage["ran_on"]["was_shared"]]
    ):
        notes.append(
            f"A deployment or another job was on {shared} too. If it was at work, these figures "
            "are lower than they could be."
        )
    if any(stage.machine.resource for stage in plan.stages):
        notes.append(
            "Stages ran on a Ray cluster, where time on the network counts as waiting. The "
            "baselines ran on this machine alone."
        )
    if any(runtimes.get(stage["target"]).emulated for stage in stages):
        notes.append(
            "Accelerator stages are emulated on this machine, so their measured time is the "
            "emulator's. Only the estimate is for the hardware."
        )
    for number, (stage, planned) in enumerate(zip(stages, plan.stages, strict=True), 1):
        limit = planned.machine.memory_limit
        if limit and stage["memory_above_idle_bytes"] > limit:
            notes.append(
                f"Stage {number} took {figure(stage['memory_above_idle_bytes'] / 1e6)} MB with "
                f"its runtime, which is over its limit of {figure(limit / 1e6)} MB."
            )
    return notes


def _machines(stages: Sequence[BenchmarkStage]) -> str:
    names = list(dict.fromkeys(stage["machine"] for stage in stages if "ran_on" in stage))
    return f"the machine{'s' * (len(names) > 1)} {name_some(names)}" if names else ""


def _outcome(limit: str | None, throughput: float, baselines: list[Baseline]) -> str:
    """A split that loses to any way of not splitting says so first. One stage has no `limit`."""
    unsplit, best = baselines[0], max(baselines, key=lambda baseline: baseline["throughput"])
    usual = _compared(throughput, unsplit)
    subject = f"{limit}, which" if limit else "This one stage"
    if throughput / best["throughput"] > 1 - _SAME_WITHIN:
        return f"{subject} {usual}."
    slower = "is slower than not splitting: it " if limit else ""
    lost = f"{subject} {slower}{_compared(throughput, best)}."
    return lost if best is unsplit else f"{lost} It {usual}."


def _shared_out(gains: Gains | None, plan: Plan, unsplit: Baseline) -> str:
    if {stage.target for stage in plan.stages} == {unsplit["target"]} or len(plan.stages) == 1:
        return ""
    if gains is None:
        return " The stages have other runtimes than that, so the cut is not the only cause."
    parts = [f"{gains['runtime']:.2f} from {runtimes.get(gains['runtime_target']).label}"]
    if gains["runtime_target"] == unsplit["target"]:
        parts = []
    if gains["precision_target"]:
        precision = runtimes.get(gains["precision_target"]).precision
        parts.append(f"{gains['precision']:.2f} from computing in {precision}")
    if not parts:
        return ""
    return f" That is a factor of {', '.join(parts)} and {gains['cut']:.2f} from the cut."


def _timeline(traces: list[Trace], plan: Plan) -> list[Span]:
    rows = [(n, batch, Passage(*row)) for n, trace in enumerate(traces) for batch, row in trace]
    origin, first = min(row[2].arrived for row in rows), min(row[1] for row in rows)
    spans = []
    for stage, batch, passage in rows:
        machine = plan.stages[stage].machine
        for direction, start, end in (
            ("receiving", passage.arrived, passage.received),
            (None, passage.started, passage.computed),
            ("sending", passage.leaving, passage.left),
        ):
            span = {
                "stage": stage,
                "batch": batch - first + 1,
                "action": "transfer" if direction else "compute",
                "start_ms": (start - origin) * 1e3,
                "end_ms": (end - origin) * 1e3,
            }
            overlaps = direction and has_link(machine)
            spans.append(cast(Span, span | ({"direction": direction} if overlaps else {})))
    return spans


def _compared(throughput: float, baseline: Baseline) -> str:
    label = baseline["label"] + (" (measured earlier)" if "measured_at" in baseline else "")
    ratio = throughput / baseline["throughput"]
    if abs(ratio - 1) < _SAME_WITHIN:
        return f"is about as fast as {label}"
    shown = f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"
    return f"has {shown} times the throughput of {label}"


def _limit(stages: list[BenchmarkStage], plan: Plan, at_once: int) -> str | None:
    if len(stages) == 1:
        return None
    if at_once < len(stages):
        return f"Only {at_once} of the {len(stages)} stages worked at a time in this pipeline"
    linked = [has_link(stage.machine) for stage in plan.stages]
    moving = [
        max(stage["receiving_ms"], stage["sending_ms"]) if overlaps else stage["transfer_ms"]
        for stage, overlaps in zip(stages, linked, strict=True)
    ]
    busy = [
        max(stage["compute_ms"], moved) if overlaps else stage["compute_ms"] + moved
        for stage, moved, overlaps in zip(stages, moving, linked, strict=True)
    ]
    index = busy.index(max(busy))
    slowest, cores = stages[index], cores_of(stages[index])
    work = "compute" if slowest["compute_ms"] >= moving[index] else "transfer"
    sharing = [number for number, stage in enumerate(stages, 1) if cores_of(stage) == cores]
    is_crowded = "ran_on" not in slowest or len(sharing) > len(cores)
    if len(sharing) > 1 and is_crowded and (work == "compute" or not linked[index]):
        return f"Stages {' and '.join(map(str, sharing))} share a core and limit the pipeline"
    where = f" on the machine '{slowest['machine']}'" if "ran_on" in slowest else ""
    label = where or f" on {runtimes.get(slowest['target']).label}"
    return f"Stage {index + 1}'s {work}{label} limits the pipeline"
