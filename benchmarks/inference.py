"""Pipelines on `auto` against the unsplit model on the same cores."""

import partitioner
from benchmarks import models
from benchmarks.goals import at_least
from partitioner.operations import benchmark

SECONDS = 6.0
# The goals against the format's own runtime.
MODELS = {"mobilenet-v2": 3.0, "resnet50": 1.3, models.MINILM: None}


def _show(name: str, result: benchmark.Result, goal: float | None) -> None:
    rate, stages = result["throughput"], result["stages"]
    print(f"  {name} on {' + '.join(s['target'] for s in stages)}: {rate:.1f} samples/s")
    goals = {"unsplit": goal, "fastest": 1.0}
    for baseline in result["baselines"]:
        what, ratio = f"  against {baseline['label']}", rate / baseline["throughput"]
        if wanted := goals.get(baseline["name"]):
            at_least(what, ratio, wanted, f"{baseline['throughput']:.1f} samples/s")
        else:
            print(f"         {what}: {ratio:.3g}")
    alone = result["batch_size"] * 1e3 / max(stage["compute_ms"] for stage in stages)
    at_least("  against its slowest stage's compute alone", rate / alone, 0.9)
    if gains := result["gains"]:
        print(
            f"           the runtime's gain: {gains['runtime']:.3g}, the cut's: {gains['cut']:.3g}"
        )
    if result["warning"]:
        print(f"           {result['warning']}")


def main() -> None:
    with models.empty_cache():
        for name, goal in MODELS.items():
            model = models.load(name)
            plan = partitioner.auto_split(model, 2, "auto").plan
            _show(name, partitioner.benchmark(model, plan, seconds=SECONDS), goal)
