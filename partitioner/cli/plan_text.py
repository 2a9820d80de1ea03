"""A plan as text: its stages, what crosses between them, and why it was chosen."""

from collections.abc import Iterator, Sequence

from partitioner.cli.plans import PlanReport
from partitioner.cli.tables import table
from partitioner.cli.transfer_text import crossing_lines, traffic_lines
from partitioner.operations.proposing.comparison import CurvePoint, Unsplit
from partitioner.plan.summary import StageEstimate
from partitioner.wording import decimal_size, figure, name_some, plural


def plan_lines(report: PlanReport) -> Iterator[str]:
    estimate = report["estimate"]
    columns = [_figures(stage) for stage in estimate["stages"]]
    rows = (
        (number, stage["custom"]["name"] if "custom" in stage else stage["target"], *own.values())
        for number, (stage, own) in enumerate(zip(report["stages"], columns, strict=True), 1)
    )
    yield from table(("Stage", "Target", *columns[0]), rows)
    yield from crossing_lines(report["crossings"])
    yield from _generation_lines(report) if "generation" in estimate else _speed_lines(report)
    for group in report.get("left_on_fallback", ()):
        yield f"Left behind, as {group['reason']}: {name_some(group['nodes'], 12, quoted=False)}"
    yield from _choice_lines(report)
    yield from traffic_lines(estimate)
    yield from report.get("advice", ())


def _figures(stage: StageEstimate) -> dict[str, object]:
    """By column. Memory is what a limit is for, and a process adds its runtime to that."""
    time = "?" if stage["time_ms"] is None else f"{figure(stage['time_ms'])} ms"
    memory = decimal_size(stage["memory_bytes"]) + ("" if stage["fits"] else " (over its limit)")
    if held := stage.get("generation"):
        figures = {
            "A token": time,
            "Weights": decimal_size(held["held_weight_bytes"]),
            "Caches": decimal_size(held["cache_bytes"]),
        }
    else:
        figures = {"Time": time, "Weights": decimal_size(stage["weight_bytes"])}
    figures["Memory"] = memory
    if parts := stage.get("memory"):
        remark = ", as benchmarked" * parts["is_measured"]
        remark += "" if parts["runtime_bytes"] else " (emulator)"
        figures["Whole process"] = decimal_size(parts["process_bytes"]) + remark
    return {"Nodes": stage["node_count"], **figures}


def _speed_lines(report: PlanReport) -> Iterator[str]:
    estimate = report["estimate"]
    if rate := estimate["throughput"]:
        basis = f"{estimate['basis']}, for {estimate['sample_kind']} samples"
        yield f"{rate:,.1f} samples/s, {figure(estimate['latency_ms'] or 0)} ms ({basis})."
    if "faster" in report:
        yield report["faster"]["summary"]
    elif "proven_optimal" in report:
        verdict = "Proven" if report["proven_optimal"] else "The best plan found, but not proven"
        yield f"{verdict} optimal under the cost model."
    if unsplit := report.get("unsplit"):
        yield from (f"Unsplit on {each['target']}: {_speed(each)}" for each in unsplit)
    else:
        yield from _curve_lines("Samples", report.get("curve", ()))
    for trial in report.get("measured", ()):
        outcome = f"{trial['throughput']:,.1f} samples/s{' (kept)' if trial['kept'] else ''}"
        cuts = ", ".join(trial["cuts"]) or "nothing"
        yield f"{trial['basis'].capitalize()}, cut after {cuts}: {outcome}"
    if "warning" in report:
        yield report["warning"]


def _curve_lines(unit: str, curve: Sequence[CurvePoint]) -> Iterator[str]:
    if points := [f"{p['stages']}: {_rate(p['throughput'] or 0)}" for p in curve]:
        yield f"{unit}/s by stage count: {', '.join(points)}"


def _speed(whole: Unsplit) -> str:
    return f"{whole['throughput']:,.1f} samples/s, {figure(whole['latency_ms'])} ms"


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _generation_lines(report: PlanReport) -> Iterator[str]:
    estimate = report["estimate"]
    figures = estimate["generation"]
    rate = f"{figures['tokens_per_second']:,.1f} tokens/s"
    if figures["streams"] > 1:
        rate += f" for one stream, and {estimate['throughput']:,.1f} over all"
    cores, machines = "one core a stage", (s["custom"] for s in report["stages"] if "custom" in s)
    if "warnings" in estimate or any(machine["threads"] for machine in machines):
        cores = "the cores of each stage's target"
    yield (
        f"{rate}; {figures['time_to_first_token_ms']:,.0f} ms to the first token after a prompt of "
        f"{figures['prompt_tokens']:,}"
    )
    yield (
        f"({estimate['basis']}, for a context of {figures['context']:,}, "
        f"{plural(figures['streams'], 'stream')} and {cores})."
    )
    if figures["streams"] > 1:  # one stream is as fast in any number of stages
        yield from _curve_lines("Tokens", report.get("curve", ()))
    if "fit" in report:
        yield report["fit"]["summary"]


def _choice_lines(report: PlanReport) -> Iterator[str]:
    for verdict in report.get("machines", ()):
        role = "is left out" if verdict["stage"] is None else f"runs stage {verdict['stage'] + 1}"
        yield f"{verdict['name']} {role}. {verdict['reason']}"
    if "transfers" in report:
        yield report["transfers"]["summary"]
    yield from (f"Warning: {warning}" for warning in report["estimate"].get("warnings", ()))
