"""The memory that stages' processes took in finished benchmarks. It hardly varies from run to run,
so it stands for the estimate of just such a stage."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

import numpy as np

from partitioner.graph.columns import Rows
from partitioner.plan import profiles
from partitioner.plan.costs import CostModel
from partitioner.plan.target import CustomTarget

PEAKS_VERSION = 1
_MOST_STAGES = 200

# Bytes above an idle process, and those of the idle process.
Peak = tuple[int, int]


def _path(costs: CostModel, target: CustomTarget) -> Path:
    purpose = target.target, costs.batch_size, False, target.machine_name
    return profiles.path_of(costs.graph, *purpose).with_suffix(".peaks.json")


def _key(rows: Rows, window: int) -> str:
    return f"{hashlib.sha256(np.sort(rows).tobytes()).hexdigest()[:16]}-{window}"


def _stored(path: Path) -> dict[str, Peak]:
    try:
        return _read(path, path.stat().st_mtime_ns)
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}


@lru_cache(maxsize=64)
def _read(path: Path, _modified: int) -> dict[str, Peak]:
    stored = json.loads(path.read_bytes())
    stages = stored["stages"] if stored["version"] == PEAKS_VERSION else {}
    return {key: (int(above), int(idle)) for key, (above, idle) in stages.items()}


def find(costs: CostModel, target: CustomTarget, rows: Rows, window: int) -> Peak | None:
    return _stored(_path(costs, target)).get(_key(rows, window))


def keep(costs: CostModel, target: CustomTarget, rows: Rows, window: int, peak: Peak) -> None:
    path = _path(costs, target)
    stages = {**dict(list(_stored(path).items())[-_MOST_STAGES:]), _key(rows, window): peak}
    profiles.write(path, json.dumps({"version": PEAKS_VERSION, "stages": stages}))
