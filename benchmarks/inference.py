"""Pipelines against the unsplit model on the same cores, and estimates against measurements."""

import os
import tempfile
from typing import Literal

import partitioner
from benchmarks.goals import at_least, at_most
from partitioner.operations import benchmark

# The batch size, and for the first two, the goals against TensorFlow and the fastest runtime.
MODELS: dict[str, tuple[int, tuple[float, float] | None]] = {
    "mobilenet-v2": (1, (3.0, 1.1)),
    "resnet50": (1, (1.3, 1.0)),
    "transformer": (4, None),
    "resnet18-gn": (1, None),
    "alexnet": (32, None),
}


def _show(name: str, result: benchmark.Result, goals: tuple[float, float] | None) -> None:
    rate, stages = result["throughput"], result["stages"]
    print(f"  {name} on {' + '.join(s['target'] for s in stages)}: {rate:.1f} samples/s")
    for baseline, goal in zip(result["baselines"], (*(goals or ()), None), strict=False):
        what, ratio = f"  against {baseline['label']}", rate / baseline["throughput"]
        if goal:
            at_least(what, ratio, goal, f"{baseline['throughput']:.1f} samples/s")
        else:
            print(f"         {what}: {ratio:.3g}")
    alone = result["batch_size"] * 1e3 / max(stage["compute_ms"] for stage in stages)
    at_least("  against its slowest stage's compute alone", rate / alone, 0.9)
    at_most(
        "  error of the estimate, per cent",
        100 * abs(result["predicted_throughput"] / rate - 1),
        15,
        f"{result['predicted_throughput']:.1f} samples/s",
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STAGECUT_CACHE_DIR"] = cache  # profiles are made in this very run
        for name, (batch_size, goals) in MODELS.items():
            model = partitioner.load(f"zoo:{name}")
            plan = partitioner.auto_split(model, 2, "auto", batch_size=batch_size).plan
            baselines: Literal["all", "unsplit"] = "all" if goals else "unsplit"
            _show(
                name,
                partitioner.benchmark(model, plan, batch_size=batch_size, baselines=baselines),
                goals,
            )
            if name == "mobilenet-v2":
                plan = partitioner.Plan.balanced(model, 2, "litert")
                result = partitioner.benchmark(model, plan, baselines="unsplit")
                assert result["speedup"], result["summary"]
                at_least("  two LiteRT stages against unsplit TensorFlow", result["speedup"], 2.5)
        del os.environ["STAGECUT_CACHE_DIR"]
