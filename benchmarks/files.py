"""Where the benchmarks find other people's files. README.md says how to get them."""

import os
from pathlib import Path

_FOLDER = Path(os.environ.get("STAGECUT_BENCHMARK_FILES", Path(__file__).parents[2] / "shared"))
REAL_MODELS = _FOLDER / "models"
WORKLOADS = _FOLDER / "planner"
