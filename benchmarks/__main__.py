"""`python -m benchmarks [NAME ...]` runs the benchmarks. Nothing else should run meanwhile."""

import importlib
import platform
import sys

from partitioner.runtime.cores import available_cores

NAMES = (
    "inference",
    "precision",
    "answers",
    "splitting",
    "estimates",
    "footprint",
    "interference",
    "speech",
    "planner",
    "training",
    "importing",
    "memory",
    "memory_tensorflow",
    "hub",
    "generation",
    "studio",
    "serving",
    "deployments",
    "kills",
    "federated",
)

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(NAMES)
    if unknown := set(chosen) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown}. Choose from {NAMES}.")
    print(
        f"{len(available_cores())} cores, {platform.machine()}, Python {platform.python_version()}"
    )
    for name in chosen:
        print(f"\n{name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main()
