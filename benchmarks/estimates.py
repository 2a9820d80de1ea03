"""Estimated throughput against the measured one: from a profile, and once a benchmark has run."""

import statistics
from typing import NamedTuple

import partitioner
from benchmarks import models
from benchmarks.files import REAL_MODELS
from benchmarks.goals import at_most
from benchmarks.yardstick import yardstick
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import estimating
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.driver import Client
from partitioner.execution.benchmark.measure import Contender, Measured, measure, runner_of
from partitioner.execution.benchmark.runner import Track
from partitioner.execution.bundle.writing import write_unverified
from partitioner.execution.workload import Workload, workload
from partitioner.plan import profiles
from partitioner.plan.plan import Plan
from partitioner.progress import Progress

# The machine's speed changes within a second, so the turns are short.
SECONDS, ROUNDS = 3.0, 24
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


class Errors(NamedTuple):
    """In per cent of the measured throughput."""

    from_a_profile: float
    with_the_drift_taken_out: float
    corrected_by_a_benchmark: float


def _with_yardstick(work: Workload, pipeline: Contender) -> tuple[Measured, float]:
    """Also how many times as long as in its profile the whole model takes now. That is timed as
    the profile timed it, between the pipeline's rounds."""
    graph, target = work.model.graph, pipeline.target
    whole = write_unverified(work, Plan.whole(graph, target))
    with Track(work.progress) as track, yardstick(whole, work.feeds) as turn:
        runner, seconds = runner_of(work, track, pipeline), []
        runner.wait_until_ready()
        for number in range(1, ROUNDS + 1):
            runner.ask(Client.round, SECONDS / ROUNDS, number == ROUNDS)
            seconds.append(turn())
        measured = Measured(pipeline, runner.ask(Client.stop), runner.finish())
    profile = profiles.find(graph, target, work.batch_size, False)
    assert profile is not None
    return measured, statistics.fmean(seconds) / profile.total


def errors(name: str, batch_size: int) -> Errors:
    """Of two benchmarks in a row. The baselines, which add nothing here, are left out."""
    model = models.load(name)
    plan = partitioner.auto_split(model, 2, "auto", batch_size=batch_size, seconds=2).plan
    with workload(model, batch_of(model, batch_size), batch_size, Progress()) as work:
        pipeline = pipeline_contender(work, "pipeline", plan)
        first, drift = _with_yardstick(work, pipeline)
        estimate = estimating.as_it_ran(model.graph, first, batch_size)
        estimating.learn(model.graph, first, estimate)
        (second,) = measure(work, [pipeline], SECONDS)
    corrected = estimating.as_it_ran(model.graph, second, batch_size)
    before = (estimate["throughput"] or 0) / first.figures["throughput"]
    after = (corrected["throughput"] or 0) / second.figures["throughput"]
    found = Errors(*(100 * (ratio - 1) for ratio in (before, before / drift, after)))
    targets = " + ".join(str(stage.target) for stage in plan.stages)
    print(f"  {name} on {targets}: {', '.join(f'{each:+.1f}%' for each in found)}", flush=True)
    return found


def main() -> None:
    real = {name: size for name, size in REAL.items() if (REAL_MODELS / name).exists()}
    for name in sorted(REAL.keys() - real.keys()):
        print(f"  {name} is left out. See benchmarks/README.md.")
    chosen = {**ZOO, models.MINILM: 1, **real}
    with models.empty_cache():
        found = [errors(name, batch_size) for name, batch_size in chosen.items()]
    for field, column in zip(Errors._fields, zip(*found, strict=True), strict=True):
        what, sizes = field.replace("_", " "), [abs(error) for error in column]
        at_most(f"median error {what}, per cent", statistics.median(sizes), 5)
        at_most(f"worst error {what}, per cent", max(sizes), 15)
