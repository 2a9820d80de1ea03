"""A job's result as a table for a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from partitioner.execution.benchmark.driver import StreamsPoint
from partitioner.operations import autosplit, benchmark, federate, predict, profile, split, train
from webapp.jobs.models import Job

Rows = Iterator[Mapping[str, object]]


def _partition(result: split.Result) -> Rows:
    for tensor in result["verification"]["tensors"]:
        yield {**tensor, "stage": tensor["stage"] + 1}


def _benchmark(result: benchmark.Result) -> Rows:
    baselines = (
        (
            baseline["label"],
            "measured earlier" if "measured_at" in baseline else "measured",
            baseline,
        )
        for baseline in result["baselines"]
        if "same_as" not in baseline
    )
    doubt = {"warning": result["warning"]} if result.get("warning") else {}
    for name, basis, run in (("the pipeline", result["basis"], result), *baselines):
        times = dict(run["latency_ms"])
        latency = {f"latency_{key}_ms": times[key] for key in ("p50", "p95", "p99")}
        for point in run.get("by_streams", ()):
            yield {"what": name, "basis": basis, **_tokens(point), **doubt}
        if "by_streams" in run:
            continue
        yield {
            "what": name,
            "basis": basis,
            "samples_per_second": run["throughput"],
            **latency,
            "sample_kind": result.get("sample_kind", "generated"),
            **doubt,
        }
    for skipped in result.get("skipped_baselines", ()):
        yield {"what": skipped["label"], "basis": "skipped", "reason": skipped["reason"]}
    for number, stage in enumerate(result["stages"], 1):
        parts: Mapping[str, object] = stage.get("predicted_memory", {})
        predicted = {f"predicted_{key}": size for key, size in parts.items()}
        yield {"what": f"stage {number}", "basis": result["basis"], **stage, **predicted}


def _tokens(point: StreamsPoint) -> Mapping[str, object]:
    return {
        "streams": point["streams"],
        "new_tokens_per_second": point["throughput"],
        "prompt_tokens_per_second": point["prompt_tokens_per_second"],
        "time_to_first_token_ms": point["time_to_first_token_ms"]["p50"],
        "between_tokens_p50_ms": point["time_between_tokens_ms"]["p50"],
        "between_tokens_p95_ms": point["time_between_tokens_ms"]["p95"],
    }


def _history(counter: str, result: train.Result | federate.Result) -> Rows:
    history = result["history"]
    for number, row in enumerate(zip(*history.values(), strict=True), 1):
        yield {counter: number, **dict(zip(history, row, strict=True))}


def _profile(result: profile.Result) -> Rows:
    columns = {
        f"{target['target']}_{name}_ms": times
        for target in result["targets"]
        for name, times in (("forward", target["forward_ms"]), ("backward", target["backward_ms"]))
        if times
    }
    for index, node in enumerate(result["nodes"]):
        yield {"node": node, **{name: times[index] for name, times in columns.items()}}


def _proposal(result: autosplit.ProposedPlan) -> Rows:
    basis, costs = result["estimate"]["basis"], result["estimate"]["stages"]
    for number, (stage, cost) in enumerate(zip(result["stages"], costs, strict=True), 1):
        memory: Mapping[str, object] = cost.get("memory", {})
        yield {"stage": number, "last_node": stage["nodes"][-1], "basis": basis, **cost, **memory}


def _answers(result: predict.Result) -> Rows:
    for model, answers in (("split", result), ("unsplit", result.get("unsplit"))):
        ranking = answers.get("predictions", ()) if answers else ()
        for sample, best in zip(result["samples"], ranking, strict=False):
            yield from ({"model": model, "sample": sample, **each} for each in best)
    for number, stage in enumerate(result.get("stages", ()), 1):
        yield {"model": f"stage {number}", **stage}


_TABLES: dict[str, Callable[[Any], Rows]] = {
    "partition": _partition,
    "benchmark": _benchmark,
    "train": partial(_history, "epoch"),
    "federate": partial(_history, "round"),
    "profile": _profile,
    "autosplit": _proposal,
    "offload": _proposal,
    "try": _answers,
}


def as_csv(job: Job) -> str:
    rows = [*_TABLES[job.kind](job.result)] if job.kind in _TABLES else [job.result]
    plain = (key for row in rows for key, cell in row.items() if not isinstance(cell, list | dict))
    header = list(dict.fromkeys(plain))
    text = io.StringIO()
    lines = (header, *([row.get(key) for key in header] for row in rows))
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    risky = isinstance(cell, str) and (cell.lstrip()[:1] in (*"=+-@",) or cell[:1] in (*"\t\r",))
    return f"'{cell}" if risky else cell
