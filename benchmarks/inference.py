"""Pipelines against the unsplit model on the same cores."""

import partitioner
from benchmarks.goals import at_least


def main() -> None:
    model = partitioner.load("zoo:mobilenet-v2")
    result = partitioner.benchmark(model, partitioner.Plan.balanced(model, 2, "litert"), seconds=8)
    rates = f"{result['throughput']:.0f} and {result['baselines'][0]['throughput']:.0f} samples/s"
    at_least("MobileNetV2, two LiteRT stages / unsplit TensorFlow", result["speedup"], 2.5, rates)
