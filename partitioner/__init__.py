"""Cut a neural network into stages, verify the cut, and measure the pipeline.

Importing this package loads no model framework: model code runs in child processes.
"""

import importlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from partitioner.execution.processes import head_start as _comes_first  # noqa: F401

# isort: split
from partitioner import operations
from partitioner import targets as _declares_the_runtimes  # noqa: F401
from partitioner.data.file import DataFile
from partitioner.errors import StagecutError
from partitioner.execution.model import Model
from partitioner.execution.reuse.upkeep import clear as clear_cache
from partitioner.execution.reuse.upkeep import describe as cache_use
from partitioner.formats.zoo.listing import describe as zoo
from partitioner.operations import cuts as _cuts
from partitioner.operations import generate as _generate
from partitioner.operations import load as _load
from partitioner.operations import open_bundle as _open_bundle
from partitioner.operations import predict as _predict
from partitioner.operations import run as _run
from partitioner.operations import serve as _serve
from partitioner.operations import ship as _ship
from partitioner.operations.autosplit import Proposal
from partitioner.operations.base import as_function
from partitioner.operations.open_bundle import OpenBundle
from partitioner.operations.replies import Reply
from partitioner.plan import joined as _joined
from partitioner.plan.plan import Plan, Stage
from partitioner.plan.target import CustomTarget
from partitioner.progress import Progress

if TYPE_CHECKING:
    from partitioner.formats.keras.marker import SplitLayer

load = as_function("load", _load.Spec, _load.run)
run = as_function("run", _run.Spec, _run.run)
predict = as_function("predict", _predict.Spec, _predict.run)
generate = as_function("generate", _generate.Spec, _generate.run)
open_bundle = as_function("open_bundle", _open_bundle.Spec, _open_bundle.run)
serve = as_function("serve", _serve.Spec, _serve.run)
ship = as_function("ship", _ship.Spec, _ship.run)
split = as_function("split", operations.split.Spec, operations.split.run)
benchmark = as_function("benchmark", operations.benchmark.Spec, operations.benchmark.run)
train = as_function("train", operations.train.Spec, operations.train.run)
federate = as_function("federate", operations.federate.Spec, operations.federate.run)
profile = as_function("profile", operations.profile.Spec, operations.profile.run)
auto_split = as_function("auto_split", operations.autosplit.Spec, operations.autosplit.run)
compare_cuts = as_function("compare_cuts", _cuts.Spec, _cuts.run)
offload = as_function("offload", operations.offload.Spec, operations.offload.run)
slice_layer = as_function("slice_layer", operations.slice.Spec, operations.slice.run)


def machines() -> list[dict[str, Any]]:
    """What the machines that have joined this computer's dashboard have measured of themselves."""
    return [asdict(machine) for machine in _joined.listed().values()]


__all__ = [
    "CustomTarget",
    "DataFile",
    "Model",
    "OpenBundle",
    "Plan",
    "Progress",
    "Proposal",
    "Reply",
    "SplitLayer",
    "Stage",
    "StagecutError",
    "auto_split",
    "benchmark",
    "cache_use",
    "clear_cache",
    "compare_cuts",
    "federate",
    "generate",
    "load",
    "machines",
    "offload",
    "open_bundle",
    "predict",
    "profile",
    "run",
    "serve",
    "ship",
    "slice_layer",
    "split",
    "train",
    "zoo",
]


def __getattr__(name: str) -> Any:
    if name == "SplitLayer":
        return importlib.import_module("partitioner.formats.keras.marker").SplitLayer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
