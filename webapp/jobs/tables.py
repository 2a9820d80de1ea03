"""A job's result as a table for a spreadsheet."""

import csv
import io
from collections.abc import Callable
from typing import Any

from webapp.jobs.models import Job

Rows = list[dict[str, Any]]


def _benchmark(result: dict[str, Any]) -> Rows:
    def whole(name: str, basis: str, run: dict[str, Any]) -> dict[str, Any]:
        latency = {f"latency_{key}_ms": run["latency_ms"][key] for key in ("p50", "p95", "p99")}
        return {"what": name, "basis": basis, "samples_per_second": run["throughput"], **latency}

    stages = enumerate(result["stages"], 1)
    return [
        whole("the pipeline", result["basis"], result),
        *(whole(baseline["label"], "measured", baseline) for baseline in result["baselines"]),
        *({"what": f"stage {n}", "basis": result["basis"], **stage} for n, stage in stages),
    ]


def _history(counter: str) -> Callable[[dict[str, Any]], Rows]:
    def rows(result: dict[str, Any]) -> Rows:
        history = result["history"]
        numbered = enumerate(zip(*history.values(), strict=True), 1)
        return [{counter: n, **dict(zip(history, row, strict=True))} for n, row in numbered]

    return rows


def _profile(result: dict[str, Any]) -> Rows:
    columns = {
        f"{target['target']}_{key}": target[key]
        for target in result["targets"]
        for key in ("forward_ms", "backward_ms")
        if target[key]
    }
    return [
        {"node": node, **{name: times[n] for name, times in columns.items()}}
        for n, node in enumerate(result["nodes"])
    ]


def _proposal(result: dict[str, Any]) -> Rows:
    pairs = zip(result["stages"], result["estimate"]["stages"], strict=True)
    return [
        {"stage": n, "last_node": stage["nodes"][-1], "basis": result["estimate"]["basis"], **cost}
        for n, (stage, cost) in enumerate(pairs, 1)
    ]


_TABLES: dict[str, Callable[[dict[str, Any]], Rows]] = {
    "partition": lambda result: [
        {**tensor, "stage": tensor["stage"] + 1} for tensor in result["verification"]["tensors"]
    ],
    "benchmark": _benchmark,
    "train": _history("epoch"),
    "federate": _history("round"),
    "profile": _profile,
    "autosplit": _proposal,
    "offload": _proposal,
}


def as_csv(job: Job) -> str:
    rows = _TABLES[job.kind](job.result) if job.kind in _TABLES else [job.result]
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
