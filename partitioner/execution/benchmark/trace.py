"""A timeline in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from partitioner.runtime.files import written_aside


class Span(TypedDict):
    """What one stage did with one batch. Stages count from 0, and batches from 1.

    A transfer over a link has a `direction`. It may overlap computing, and the other direction.
    """

    stage: int
    batch: int
    action: str
    start_ms: float
    end_ms: float
    direction: NotRequired[Literal["receiving", "sending"]]


def _track(span: Span, stages: int) -> int:
    """Spans that overlap need tracks of their own. Those of the links follow the stages'."""
    return span["stage"] + 1 + stages * (None, "receiving", "sending").index(span.get("direction"))


def _track_name(span: Span, targets: Sequence[str]) -> str:
    return f"Stage {span['stage'] + 1} ({span.get('direction', targets[span['stage']])})"


def write_trace(timeline: Sequence[Span], targets: Sequence[str], path: Path) -> None:
    tracks = {_track(span, len(targets)): span for span in timeline}
    names = [
        {
            "ph": "M",
            "name": "thread_name",
            "pid": 1,
            "tid": track,
            "args": {"name": _track_name(span, targets)},
        }
        for track, span in sorted(tracks.items())
    ]
    spans = [
        {
            "ph": "X",
            "name": f"{span['action']} {span['batch']}",
            "cat": span["action"],
            "pid": 1,
            "tid": _track(span, len(targets)),
            # Whole microseconds, so that rounding never makes neighbours overlap.
            "ts": round(span["start_ms"] * 1e3),
            "dur": round(span["end_ms"] * 1e3) - round(span["start_ms"] * 1e3),
        }
        for span in timeline
    ]
    with written_aside(path) as aside:
        aside.write_text(json.dumps({"traceEvents": [*names, *spans], "displayTimeUnit": "ms"}))
