"""Measurements arranged for people: stages, baselines, a timeline and one plain sentence."""

from collections.abc import Sequence
from typing import Any

from partitioner import targets
from partitioner.pipeline.measure import Contender

# Rounds of one pipeline differ by about this much, so a smaller gap proves nothing.
_SAME_WITHIN = 0.05


def compose(
    contenders: Sequence[Contender], measured: dict[str, Any], estimates: Sequence[float]
) -> dict[str, Any]:
    """The first contender is the plan's pipeline, and the second its main baseline."""
    pipeline = measured[contenders[0].name]
    timeline = _timeline([stage.pop("trace") for stage in pipeline["stages"]])
    stages = [
        {"target": entry["target"], **stage, "predicted_ms": estimate / len(stage["cores"])}
        for entry, stage, estimate in zip(
            contenders[0].manifest["stages"], pipeline["stages"], estimates, strict=True
        )
    ]
    baselines = [_baseline(contender, measured[contender.name]) for contender in contenders[1:]]
    speedup = pipeline["throughput"] / baselines[0]["throughput"]
    return {
        **pipeline,
        "stages": stages,
        "baselines": baselines,
        "speedup": speedup,
        "timeline": timeline,
        "summary": _sentence(stages, speedup, baselines[0]),
    }


def _baseline(contender: Contender, measured: dict[str, Any]) -> dict[str, Any]:
    processes = measured["stages"]
    return {
        "name": contender.name,
        "label": contender.label,
        "target": contender.manifest["stages"][0]["target"],
        **{key: value for key, value in measured.items() if key != "stages"},
        **{
            key: sum(process[key] for process in processes)
            for key in ("peak_memory_bytes", "memory_above_idle_bytes")
        },
    }


def _timeline(traces: list[list[list[float]]]) -> list[dict[str, Any]]:
    origin = min(row[1] for trace in traces for row in trace)
    first = min(row[0] for trace in traces for row in trace)
    return [
        {
            "stage": stage,
            "batch": batch - first + 1,
            "action": action,
            "start_ms": (start - origin) * 1e3,
            "end_ms": (end - origin) * 1e3,
        }
        for stage, trace in enumerate(traces)
        for batch, started, computed, sent in trace
        for action, start, end in (("compute", started, computed), ("transfer", computed, sent))
    ]


def _sentence(stages: list[dict[str, Any]], speedup: float, baseline: dict[str, Any]) -> str:
    if abs(speedup - 1) < _SAME_WITHIN:
        verdict = f"is about as fast as {baseline['label']}"
    elif speedup > 1:
        verdict = f"has {speedup:.2f} times the throughput of {baseline['label']}"
    else:
        verdict = f"is slower than not splitting: {speedup:.2f} times {baseline['label']}"
    if len(stages) == 1:
        return f"This one stage {verdict}."
    index = max(
        range(len(stages)), key=lambda i: stages[i]["compute_ms"] + stages[i]["transfer_ms"]
    )
    slowest = stages[index]
    sharing = [str(i + 1) for i, s in enumerate(stages) if s["cores"] == slowest["cores"]]
    if len(sharing) > 1:
        limit = f"Stages {' and '.join(sharing)} share a core and limit the pipeline"
    else:
        work = "compute" if slowest["compute_ms"] >= slowest["transfer_ms"] else "transfer"
        label = targets.get(slowest["target"]).label
        limit = f"Stage {index + 1}'s {work} on {label} limits the pipeline"
    return f"{limit}, which {verdict}."
