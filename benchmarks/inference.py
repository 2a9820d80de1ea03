"""Pipelines on `auto` against the unsplit model on the same cores."""

import statistics
from collections.abc import Callable, Sequence

import partitioner
from benchmarks import models
from benchmarks.goals import at_least
from partitioner.execution.model import Model
from partitioner.operations.benchmark import Result

SECONDS, RUNS = 6.0, 3
# The goals against TensorFlow.
MODELS = {"mobilenet-v2": 3.0, "resnet50": 1.3, models.MINILM: None}


def _run(model: Model) -> Result:
    """Planned anew, as the same command would be, so each run learns from the one before."""
    plan = partitioner.auto_split(model, 2, "auto").plan
    result = partitioner.benchmark(model, plan, seconds=SECONDS, remeasure=True)
    targets = " + ".join(stage["target"] for stage in result["stages"])
    fastest = next(each["target"] for each in result["baselines"] if each["name"] == "fastest")
    print(f"    {targets}: {result['throughput']:.1f} samples/s; fastest unsplit: {fastest}")
    return result


def _against(name: str) -> Callable[[Result], float]:
    return lambda result: next(
        result["throughput"] / each["throughput"]
        for each in result["baselines"]
        if each["name"] == name
    )


def _against_compute(result: Result) -> float:
    slowest = max(stage["compute_ms"] for stage in result["stages"])
    return result["throughput"] * slowest / (result["batch_size"] * 1e3)


def _show(what: str, values: Sequence[float], goal: float | None = None) -> None:
    each = ", ".join(f"{value:.3g}" for value in values)
    if goal:
        at_least(what, statistics.median(values), goal, each)
    else:
        print(f"         {what}: {statistics.median(values):.3g}  {each}")


def main() -> None:
    with models.empty_cache():
        for name, goal in MODELS.items():
            print(f"  {name}")
            model = models.load(name)
            runs = [_run(model) for _ in range(RUNS)]
            _show("against its own runtime", [*map(_against("unsplit"), runs)], goal)
            _show("against the fastest runtime", [*map(_against("fastest"), runs)], 1.0)
            _show("against replicas", [*map(_against("replicas"), runs)])
            _show("against its slowest stage's compute", [*map(_against_compute, runs)], 0.9)
            gains = [run["gains"] for run in runs if run["gains"]]
            _show("the runtime's gain", [each["runtime"] for each in gains])
            _show("the cut's gain", [each["cut"] for each in gains])
