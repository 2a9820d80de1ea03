"""A language model's plan as text, and what any plan has to say of machines and transfers."""

from collections.abc import Iterator, Sequence

from partitioner.cli.plans import PlanReport
from partitioner.wording import plural

STAGE_HEADER = ("Stage", "Target", "Last node", "Token ms", "Weights MB", "Caches MB", "Peak MB")


def stage_rows(report: PlanReport) -> Iterator[Sequence[object]]:
    pairs = zip(report["stages"], report["estimate"]["stages"], strict=True)
    for number, (stage, cost) in enumerate(pairs, 1):
        target = stage["custom"]["name"] if "custom" in stage else stage["target"]
        held = cost["generation"]
        weights, caches, peak = (
            f"{size / 1e6:,.1f}"
            for size in (held["held_weight_bytes"], held["cache_bytes"], cost["memory_bytes"])
        )
        peak += "" if cost["fits"] else " (over its limit)"
        yield number, target, stage["nodes"][-1], f"{cost['time_ms']:.3g}", weights, caches, peak


def generation_lines(report: PlanReport) -> Iterator[str]:
    estimate = report["estimate"]
    figures = estimate["generation"]
    streams = plural(figures["streams"], "stream")
    in_all = f", and {estimate['throughput']:,.1f} over all" if figures["streams"] > 1 else ""
    cores = "Each stage has one core, unless its target says threads=N."
    if "warnings" in estimate:
        cores = "Stages on a joined machine have its cores, and others one, or threads=N."
    yield f"For a context of {figures['context']:,} and {streams}, {estimate['basis']}:"
    yield (
        f"{figures['time_to_first_token_ms']:,.0f} ms to the first token after a prompt of "
        f"{figures['prompt_tokens']:,}, then {figures['tokens_per_second']:,.1f} tokens/s for one "
        f"stream{in_all}. {cores}"
    )
    if curve := [f"{p['stages']}: {p['throughput'] or 0:,.0f}" for p in report.get("curve", ())]:
        yield f"Tokens/s by stage count: {', '.join(curve)}"
    if "fit" in report:
        yield report["fit"]["summary"]


def choice_lines(report: PlanReport) -> Iterator[str]:
    for verdict in report.get("machines", ()):
        role = "is left out" if verdict["stage"] is None else f"runs stage {verdict['stage'] + 1}"
        yield f"{verdict['name']} {role}. {verdict['reason']}"
    if "transfers" in report:
        yield report["transfers"]["summary"]
    yield from (f"Warning: {warning}" for warning in report["estimate"].get("warnings", ()))
