"""Cut a neural network into stages, verify the cut, and measure the pipeline.

Importing this package loads no model framework: model code runs in child processes.
"""

import importlib
from typing import TYPE_CHECKING, Any

from partitioner.analysis.slicing import slice_layer
from partitioner.bundle.split import run, split
from partitioner.errors import StagecutError
from partitioner.federated.federate import federate
from partitioner.model import Model, load
from partitioner.pipeline.benchmark import benchmark
from partitioner.plan.plan import Plan, Stage
from partitioner.targets.custom import CustomTarget
from partitioner.training.data.file import DataFile
from partitioner.training.train import train
from partitioner.tuning.autosplit import Proposal, auto_split
from partitioner.tuning.offload import offload
from partitioner.tuning.profile import profile

if TYPE_CHECKING:
    from partitioner.formats.keras.marker import SplitLayer

__all__ = [
    "CustomTarget",
    "DataFile",
    "Model",
    "Plan",
    "Proposal",
    "SplitLayer",
    "Stage",
    "StagecutError",
    "auto_split",
    "benchmark",
    "federate",
    "load",
    "offload",
    "profile",
    "run",
    "slice_layer",
    "split",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "SplitLayer":
        return importlib.import_module("partitioner.formats.keras.marker").SplitLayer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
