"""A timeline in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Sequence
from pathlib import Path

from typing_extensions import TypedDict

from partitioner.runtime.files import written_aside


class Span(TypedDict):
    """What one stage did with one batch. Stages count from 0, and batches from 1."""

    stage: int
    batch: int
    action: str
    start_ms: float
    end_ms: float


def write_trace(timeline: Sequence[Span], targets: Sequence[str], path: Path) -> None:
    names = [
        {
            "ph": "M",
            "name": "thread_name",
            "pid": 1,
            "tid": stage + 1,
            "args": {"name": f"Stage {stage + 1} ({target})"},
        }
        for stage, target in enumerate(targets)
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
        for span in timeline
    ]
    with written_aside(path) as aside:
        aside.write_text(json.dumps({"traceEvents": [*names, *spans], "displayTimeUnit": "ms"}))
