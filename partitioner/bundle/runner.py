"""Reads a bundle's manifest and runs its stages in order.

This source is copied into each bundle's script, so it imports nothing from Stagecut.
"""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Pipeline:
    def __init__(self, folder: Path, engine_class: Callable[[str], Any]) -> None:
        self.manifest = json.loads((folder / "manifest.json").read_bytes())
        self.files = [folder / "manifest.json"]
        for stage in self.manifest["stages"]:
            self.files += [folder / name for name in (stage["file"], *stage["companions"])]
        self._engines = [
            engine_class(stage["engine"])(folder / stage["file"], stage["options"])
            for stage in self.manifest["stages"]
        ]

    def run_stage(self, index: int, values: dict[str, Any]) -> None:
        """Add one stage's outputs to `values`, which holds tensors by id."""
        stage = self.manifest["stages"][index]
        values.update(call_stage(self._engines[index], stage, self.manifest["tensors"], values))

    def __call__(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        values = match_inputs(self.manifest["inputs"], arrays)
        for index in range(len(self._engines)):
            try:
                self.run_stage(index, values)
            except Exception as error:  # each runtime has classes of its own
                raise RuntimeError(f"Stage {index + 1} failed: {error}") from error
        return {port["name"]: values[port["id"]] for port in self.manifest["outputs"]}


def call_stage(
    engine: Any, stage: Mapping[str, Any], tensors: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    inputs = [as_dtype(values[key], tensors[key]["dtype"]) for key in stage["inputs"]]
    outputs = zip(stage["outputs"], engine(inputs), strict=True)
    # A stage that computes in 16 bits hands on the model's own type, unless the plan halves it.
    return {
        key: as_dtype(value, "float16" if key in stage.get("halved", ()) else tensors[key]["dtype"])
        for key, value in outputs
    }


def as_dtype(value: Any, dtype: str) -> Any:
    return np.asarray(value, dtype=object if dtype == "string" else dtype)


def match_inputs(ports: Sequence[Mapping[str, Any]], arrays: Any) -> dict[str, Any]:
    """The model's inputs by tensor id, from arrays that are named after them or positional."""
    arrays = {"arr_0": arrays} if isinstance(arrays, np.ndarray) else arrays
    keys = input_keys(ports, arrays)
    return {port["id"]: _fit(port, arrays[key]) for port, key in zip(ports, keys, strict=True)}


def input_notes(ports: Sequence[Mapping[str, Any]], arrays: Any) -> list[str]:
    """What a user may not expect of how these arrays are fed."""
    arrays = {"arr_0": arrays} if isinstance(arrays, np.ndarray) else arrays
    keys, notes = input_keys(ports, arrays), []
    if unused := [name for name in arrays if name not in keys]:
        notes.append(f"Not given to the model: the arrays {unused[:10]}.")
    for port, key in zip(ports, keys, strict=True):
        array = np.asarray(arrays[key])
        if "float" in port["dtype"] and array.dtype == "uint8" and array.max(initial=0) > 1:
            notes.append(
                f"The integers of '{key}' are fed as they are. If the model takes pixels from 0 "
                "to 1, as those that Stagecut trains do, divide them by 255 first."
            )
    return notes


def input_keys(ports: Sequence[Mapping[str, Any]], arrays: Mapping[str, Any]) -> list[Any]:
    names = [port["name"] for port in ports]
    spellings = [names, [f"{name}:0" for name in names]]
    spellings.append([port.get("signature_name") for port in ports])
    spellings += [[f"{stem}{index}" for index in range(len(ports))] for stem in ("arr_", "in")]
    if len(ports) == 1:
        spellings += [["x"], list(arrays)]
    keys = next((s for s in spellings if len(s) == len(ports) and set(s) <= set(arrays)), None)
    if keys is None:
        raise ValueError(
            f"The model's inputs are {names}, but the arrays are named {list(arrays)}. Name each "
            "after its input, or give them in order, as numpy.savez(file, a, b) does."
        )
    return keys


def _fit(port: Mapping[str, Any], array: Any) -> Any:
    array, shape, dtype = np.asarray(array), port["shape"], port["dtype"]
    if shape is not None and (
        len(shape) != array.ndim
        or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(
            f"Input '{port['name']}' takes the shape {tuple(shape)}, where None is any size, but "
            f"the array has {array.shape}. Reshape it."
        )
    fits = (array.dtype.kind in "SUO") == (dtype == "string") and array.dtype.kind not in "cMm"
    if not fits or ("int" in dtype and not np.array_equal(as_dtype(array, dtype), array)):
        raise ValueError(
            f"Input '{port['name']}' takes {dtype}, which cannot hold the array's {array.dtype} "
            "values. Convert or quantise them first."
        )
    return as_dtype(array, dtype)


@contextlib.contextmanager
def written_aside(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file that takes the place of `path` once it is whole. Until then, `path` is untouched."""
    given = Path(path)
    if given.exists() and not given.is_file():  # such as /dev/stdout
        yield given
        return
    try:
        target = given.resolve()
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with tempfile.TemporaryDirectory(prefix=".stagecut-", dir=target.parent) as folder:
            yield (aside := Path(folder) / given.name)
            with aside.open("rb") as file:
                os.fsync(file.fileno())  # some file systems only now find the disk full
            if target.exists():
                shutil.copymode(target, aside)
            aside.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(given)) from None


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Like numpy.savez, for any names and without pickling."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array), allow_pickle=False)


def storable(array: Any) -> Any:
    array = np.asarray(array)
    if array.dtype == object:
        texts = [item.encode() if isinstance(item, str) else item for item in array.ravel()]
        return np.array(texts, dtype=bytes).reshape(array.shape)
    if array.dtype.type.__module__ == "ml_dtypes":  # .npy files cannot name these types
        return array.astype("int8" if "int" in array.dtype.name else "float32")
    return array
