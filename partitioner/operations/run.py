"""Run a bundle."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from numpy.typing import NDArray
from pydantic import Field, SkipValidation

from partitioner.data.samples import Samples, as_feeds, read_arrays
from partitioner.execution.bundle.inference import run_bundle
from partitioner.execution.bundle.manifest import engines_of, read_manifest
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike
from partitioner.operations.load import Modules
from partitioner.progress import Progress
from partitioner.spec import Role, option
from partitioner.spec import Spec as BaseSpec


class Spec(BaseSpec):
    """Run the stages that a split wrote."""

    bundle: Annotated[PathLike, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    inputs: Annotated[
        Samples, SkipValidation, option("Inputs", "An .npz of the model's inputs."), Role.DATA
    ] = Field(kw_only=False)
    modules: Modules = ()
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None


Result = dict[str, NDArray[Any]]


def run(spec: Spec) -> Result:
    """Run a bundle's stages in order. The outputs come by name, in the model's order."""
    folder, progress = Path(spec.bundle).absolute(), spec.progress or Progress()
    manifest = read_manifest(folder)
    feeds = as_feeds(manifest["inputs"], spec.inputs, progress)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        out = Path(scratch) / "outputs.npz"
        task = Task(run_bundle, folder, feeds, out, spec.modules)
        call(progress, "Running", task.using(*engines_of(manifest)))
        return dict(read_arrays(out))
