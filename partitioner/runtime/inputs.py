"""Matches a user's arrays to a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Feeds, as_dtype
from .scaling import Scaling, are_pixels


def match_inputs(ports: Sequence[Mapping[str, Any]], arrays: Any) -> Feeds:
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
        scaling = Scaling.recorded(port)
        if "float" not in port["dtype"] or scaling == Scaling():
            continue
        if _is_raw(port, array):
            notes.append(f"'{key}' holds raw pixels. They are {scaling}, as the model expects.")
        elif scaling and scaling.standardise:
            notes.append(f"Each picture of '{key}' is standardised, as the model expects.")
        elif scaling and are_pixels(array):
            notes.append(
                f"'{key}' looks like pixels from 0 to 255, but floats are fed as they are. Give "
                f"integers to have them {scaling}, as the model expects."
            )
        elif array.dtype == "uint8" and array.max(initial=0) > 1:
            notes.append(
                f"The integers of '{key}' are fed as they are. If the model takes pixels from 0 "
                "to 1, divide them by 255 first."
            )
    return notes


def _is_raw(port: Mapping[str, Any], array: Any) -> bool:
    is_scaled = "float" in port["dtype"] and Scaling.recorded(port) is not None
    return is_scaled and array.dtype.kind in "iu" and are_pixels(array)


def holds_lengths(name: str, dtype: str, shape: Sequence[int | None]) -> bool:
    """Whether this input says how long each sample's sequence is."""
    return "length" in name.lower() and dtype.startswith("int") and len(shape) == 1


def sequence_length(shapes: Iterable[Sequence[int]]) -> int | None:
    return next((shape[1] for shape in shapes if len(shape) > 1), None)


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
    is_raw = _is_raw(port, array)
    if is_raw and shape and shape[-1] == 1 and len(shape) == array.ndim + 1 == 4:
        array = array[..., None]  # as training takes grey pictures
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
    return prepared(port, array, is_raw)


def prepared(port: Mapping[str, Any], array: Any, is_raw: bool) -> Any:
    """Other values than raw pixels are only standardised, which does no harm a second time."""
    scaling, dtype = Scaling.recorded(port), port["dtype"]
    if scaling and is_raw:
        return scaling(array, dtype)
    if scaling and scaling.standardise and "float" in dtype and array.size:
        return Scaling(standardise=True)(array, dtype)
    return as_dtype(array, dtype)
