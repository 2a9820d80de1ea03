"""Estimated throughput against the measured one: from a profile, and once a benchmark has run."""

import statistics

import partitioner
from benchmarks import models
from benchmarks.goals import at_most
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import estimating
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.measure import measure
from partitioner.execution.workload import workload
from partitioner.progress import Progress

SECONDS = 3.0
# With their batch sizes.
ZOO = {
    "fc": 1,
    "lenet5": 32,
    "alexnet": 32,
    "accelerator-cnn": 1,
    "bigru": 1,
    "transformer": 4,
    "resnet18-gn": 1,
    "mobilenet-v2": 1,
    "efficientnet-b0": 1,
    "resnet50": 1,
}
REAL = {
    "resnet8.h5": 1,
    "resnet8_int8.tflite": 1,
    "mini_xception.hdf5": 1,
    "blazeface.h5": 1,
    "magika_v1.h5": 1,
    "dtln_stage1.onnx": 1,
}


def errors(name: str, batch_size: int) -> list[float]:
    """In per cent, of two benchmarks in a row. The baselines, which add nothing, are left out."""
    model, found = models.load(name), []
    plan = partitioner.auto_split(model, 2, "auto", batch_size=batch_size, seconds=2).plan
    with workload(model, batch_of(model, batch_size), batch_size, Progress()) as work:
        for _ in range(2):
            (measured,) = measure(work, [pipeline_contender(work, "pipeline", plan)], SECONDS)
            estimate = estimating.as_it_ran(model.graph, measured, batch_size)
            estimating.learn(model.graph, measured, estimate)
            rate = measured.figures["throughput"]
            found.append(100 * ((estimate["throughput"] or 0) / rate - 1))
    targets = " + ".join(str(stage.target) for stage in plan.stages)
    print(f"  {name} on {targets}: {rate:.1f} samples/s, {found[0]:+.1f}%, then {found[1]:+.1f}%")
    return found


def main() -> None:
    chosen = {**ZOO, models.MINILM: 1, **(REAL if models.REAL_MODELS.exists() else {})}
    with models.empty_cache():
        found = [errors(name, batch_size) for name, batch_size in chosen.items()]
    for what, column in zip(("from a profile", "corrected"), zip(*found, strict=True), strict=True):
        at_most(f"median error {what}, per cent", statistics.median(map(abs, column)), 5)
        at_most(f"worst error {what}, per cent", max(map(abs, column)), 15)
