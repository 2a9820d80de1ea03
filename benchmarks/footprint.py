"""Each stage's predicted memory against its process in a benchmark, for each runtime.

The terms in `plan/appetites.py` were fitted to other models and to other cuts of MiniLM, and
LiteRT's also to LeNet-5.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import partitioner
from benchmarks.files import REAL_MODELS
from benchmarks.goals import at_most
from benchmarks.models import empty_cache
from partitioner.data.sampling import batch_of
from partitioner.errors import StagecutError
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.measure import measure
from partitioner.execution.model import Model
from partitioner.execution.workload import workload
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress

_FOR_ONNX = ("onnxruntime", "onnxruntime-int8", "openvino")
_FOR_KERAS = ("tf", "xla", "litert", "litert-int8", *_FOR_ONNX)
_FLOAT = ("tf", "xla", "litert", "onnxruntime", "openvino")
# The number of stages, the batch sizes and the runtimes.
MODELS: dict[str, tuple[int, tuple[int, ...], tuple[str, ...]]] = {
    "zoo:lenet5": (2, (1, 64), _FOR_KERAS),
    "zoo:skip-connection": (3, (16,), _FLOAT),
    "zoo:efficientnet-b0": (2, (2,), ("tf", "litert", "openvino")),
    f"{REAL_MODELS}/malaria_transformer.keras": (2, (8,), _FLOAT),
    f"{REAL_MODELS}/teachable_nested.h5": (3, (1, 4), ("tf", "litert", "litert-int8", "openvino")),
    "hf:Xenova/all-MiniLM-L6-v2": (3, (1, 16), _FOR_ONNX),
    "hf:microsoft/resnet-50": (3, (2,), ("onnxruntime", "openvino")),
}
_SECONDS = 0.1
_GOAL = 15


@dataclass(frozen=True)
class _Error:
    """In per cent of what was measured."""

    stage: str
    above_idle: float
    process: float


def _errors(model: Model, count: int, target: str, batch_size: int) -> Iterator[_Error]:
    plan = partitioner.Plan.balanced(model, count, target)
    estimates = summarise_plan(model.graph, plan, batch_size)["stages"]
    with workload(model, batch_of(model, batch_size), batch_size, Progress()) as work:
        (measured,) = measure(work, [pipeline_contender(work, "pipeline", plan)], _SECONDS)
    for number, (estimate, ran) in enumerate(zip(estimates, measured.stages, strict=True), 1):
        predicted, taken = estimate["memory"], ran["memory_above_idle_bytes"]
        yield _Error(
            f"stage {number} of {model.graph.name}, batches of {batch_size}, {taken / 1e6:.1f} MB",
            100 * (predicted["above_idle_bytes"] / taken - 1),
            100 * (predicted["process_bytes"] / ran["peak_memory_bytes"] - 1),
        )


def _measure_all() -> dict[str, list[_Error]]:
    found = defaultdict[str, list[_Error]](list)
    for source, (count, batch_sizes, targets) in MODELS.items():
        try:
            model = partitioner.load(source)
        except StagecutError as error:
            print(f"  {source} is left out. {error.detail}", flush=True)
            continue
        for target in targets:
            try:
                for batch_size in batch_sizes:
                    found[target] += _errors(model, count, target, batch_size)
            except StagecutError as error:
                print(f"  {source} on {target} is left out. {error.detail}", flush=True)
    return {target: errors for target, errors in found.items() if errors}


def _show(what: str, errors: dict[str, float]) -> None:
    worst = max(errors, key=lambda stage: abs(errors[stage]))
    median = statistics.median(map(abs, errors.values()))
    detail = f"median {median:.1f} over {len(errors)} stages; {errors[worst]:+.1f} for {worst}"
    at_most(f"{what}, worst error, per cent", abs(errors[worst]), _GOAL, detail)


def main() -> None:
    with empty_cache():
        found = _measure_all()
    for target, errors in found.items():
        _show(f"{target}, above idle", {error.stage: error.above_idle for error in errors})
        _show(f"{target}, whole process", {error.stage: error.process for error in errors})
