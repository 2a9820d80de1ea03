"""Run a bundle."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, SkipValidation

from partitioner.data.answering import Question, answer_with_bundle
from partitioner.data.file import DataFile
from partitioner.data.samples import Samples, read_arrays
from partitioner.data.sampling import are_texts
from partitioner.execution.bundle.manifest import engines_of, read_manifest
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike
from partitioner.operations.load import Modules
from partitioner.progress import Progress
from partitioner.spec import Role, option
from partitioner.spec import Spec as BaseSpec

INPUTS = option("Inputs", "A picture, a folder of them, a CSV or text file, or arrays in an .npz.")


class Spec(BaseSpec):
    bundle: Annotated[PathLike, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    inputs: Annotated[Samples, SkipValidation, INPUTS, Role.DATA] = Field(kw_only=False)
    modules: Modules = ()
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None


Result = dict[str, NDArray[Any]]


def run(spec: Spec) -> Result:
    """Run a bundle's stages in order. The outputs come by name, in the model's order.

    `inputs` are arrays, a list of texts, or the path of a picture, a folder of pictures, a table,
    a text file or an .npz file. `predict` gives the classes by name.
    State that they leave out starts at zero, is carried through their rows, and is no output.
    """
    folder, progress = Path(spec.bundle).absolute(), spec.progress or Progress()
    manifest = read_manifest(folder)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        out = Path(scratch) / "outputs.npz"
        question = Question(folder, manifest, for_a_child(spec.inputs), 1, None, out)
        task = Task(answer_with_bundle, question, spec.modules, False)
        call(progress, "Running", task.using(*engines_of(manifest)))
        return read_outputs(out)


def for_a_child(given: Any) -> Any:
    """A child has another working folder, and takes no framework's tensors."""
    if isinstance(given, DataFile):
        return given.replace(path=Path(given).expanduser().absolute())
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser().absolute()
    if are_texts(given):
        return given
    return {name: _plain(array) for name, array in read_arrays(given).items()}


def _plain(array: Any) -> Any:
    try:
        return np.asarray(array)
    except ValueError:
        return array  # it matters only if it is an input, and is refused then


def read_outputs(path: Path) -> Result:
    with np.load(path) as saved:
        return dict(saved)
