"""A timeline in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
from pathlib import Path
from typing import Any

from partitioner.runtime.files import written_aside


def write_trace(result: dict[str, Any], path: Path) -> None:
    stages = sorted({span["stage"] for span in result["timeline"]})
    names = [
        {
            "ph": "M",
            "name": "thread_name",
            "pid": 1,
            "tid": stage + 1,
            "args": {"name": f"Stage {stage + 1} ({result['stages'][stage]['target']})"},
        }
        for stage in stages
    ]
    spans = [
        {
            "ph": "X",
            "name": f"{span['action']} {span['batch']}",
            "cat": span["action"],
            "pid": 1,
            "tid": span["stage"] + 1,
            # Whole microseconds, so that rounding never makes neighbours overlap.
            "ts": round(span["start_ms"] * 1e3),
            "dur": round(span["end_ms"] * 1e3) - round(span["start_ms"] * 1e3),
        }
        for span in result["timeline"]
    ]
    with written_aside(path) as aside:
        aside.write_text(json.dumps({"traceEvents": [*names, *spans], "displayTimeUnit": "ms"}))
