"""Telling a plan's JSON from any other file, and saying what that file is."""

import json
from pathlib import Path
from typing import Any

from partitioner import limits
from partitioner.errors import StagecutError, require_version
from partitioner.wording import byte_size, name_some

PLAN_VERSION = 1


def read_json(path: Path) -> Any:
    try:
        # A model given by mistake may not fit into memory.
        if (size := path.stat().st_size) > limits.MAX_CONFIG_BYTES:
            raise _not_a_plan(f"at {byte_size(size)}, it is far too large")
        content = path.read_bytes()
    except OSError as error:
        raise StagecutError(
            "file_not_found", f"The plan '{path}' cannot be read: {error.strerror}."
        ) from None
    if not content.strip():
        raise _not_a_plan("it is empty")
    try:
        # From bytes, json finds the encoding itself: editors add byte-order marks.
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise _not_a_plan(
            f"it is not JSON, from line {error.lineno}, column {error.colno}"
        ) from None
    except (ValueError, RecursionError):
        raise _not_a_plan("it is not JSON") from None


def stages_in(data: Any) -> list[Any]:
    """Of a whole plan, or of its bare list of stages."""
    whole = data if isinstance(data, dict) else {"stages": data}
    stages, version = whole.get("stages"), whole.get("version", PLAN_VERSION)
    if not isinstance(stages, list):
        raise _not_a_plan(_described(data))
    # Other programs' files have a version too, and some have stages.
    if stages and not any(isinstance(stage, dict) and "nodes" in stage for stage in stages):
        raise _not_a_plan("it has no list of stages with nodes")
    if not isinstance(version, int | float) or version < PLAN_VERSION:
        raise malformed(f"its version must be the number {PLAN_VERSION}")
    require_version("plan", version, PLAN_VERSION)
    return stages


def malformed(reason: str) -> StagecutError:
    return StagecutError(
        "invalid_plan",
        f"The plan cannot be read: {reason}. A plan looks like "
        '{"version": 1, "stages": [{"nodes": ["conv", "pool"], "target": "tf"}]}.',
    )


def _described(data: Any) -> str:
    if isinstance(data, dict):
        keys = [str(key)[:40] for key in data if key != "stages"]
        return "it has no list of stages" + (f", only {name_some(keys, 3)}" if keys else "")
    if data is None or isinstance(data, bool):
        return f"it holds only {json.dumps(data)}"
    return f"it holds only {'text' if isinstance(data, str) else 'one value'}"


def _not_a_plan(reason: str) -> StagecutError:
    return StagecutError(
        "invalid_plan",
        f"This is not a plan: {reason}. Give a file that was exported from the studio, or written "
        "by 'stagecut plan'.",
    )
