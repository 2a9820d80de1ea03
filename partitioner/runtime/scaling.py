"""From pixels of 0 to 255 to the values that a model takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Scaling:
    """(pixel - mean) / std. `quantisation` has the scale and zero point of an integer input."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    standardise: bool = False
    quantisation: tuple[float, ...] = ()

    @classmethod
    def recorded(cls, port: Mapping[str, Any]) -> "Scaling | None":
        picture = port.get("picture", {})
        if "std" not in picture:
            return None
        mean, std = tuple(picture.get("mean", [0.0])), tuple(picture["std"])
        switches = picture.get("bgr", False), picture.get("standardise", False)
        return cls(mean, std, *switches, tuple(port.get("quantisation", ())))

    @classmethod
    def assumed(cls, port: Mapping[str, Any]) -> "Scaling":
        """For a model that does not say. An int8 input takes pixels over its whole range."""
        if port["dtype"] == "int8" and "quantisation" in port:
            return cls(mean=(128.0,))
        is_plain = "float" not in port["dtype"] or port.get("scales_itself")
        return cls() if is_plain else cls(std=(255.0,))

    def __call__(self, pixels: Any, dtype: str) -> Any:
        """`pixels` are a batch, with the channels last or first."""
        is_float = "float" in dtype
        if self == Scaling() or (dtype == "uint8" and not self.quantisation):
            return np.asarray(pixels, dtype)
        values = np.asarray(pixels, dtype if is_float else "float32")
        channels = max(len(self.mean), len(self.std), 3 if self.bgr else 1)
        axis = -1 if channels in (1, values.shape[-1]) else 1
        values = np.moveaxis(values, axis, -1)
        values = values[..., ::-1] if self.bgr else values
        factor = (1 / np.array(self.std)).astype(values.dtype)
        values = np.moveaxis((values - np.array(self.mean, values.dtype)) * factor, -1, axis)
        if self.standardise:
            axes = tuple(range(1, values.ndim))
            spread = np.maximum(values.std(axes, keepdims=True), values[0].size ** -0.5)
            values = (values - values.mean(axes, keepdims=True)) / spread
        if not is_float:
            scale, zero_point = self.quantisation or (1, 0)
            span = np.iinfo(dtype)
            values = np.rint(values / scale + zero_point).clip(span.min, span.max)
        return np.ascontiguousarray(values, dtype)

    def __str__(self) -> str:
        """Completes "Pixels are ..."."""
        mean, std = (", ".join(f"{n:g}" for n in numbers) for numbers in (self.mean, self.std))
        steps = ["put in BGR order"] if self.bgr else []
        steps += [f"lowered by {mean}"] if any(self.mean) else []
        steps += [f"divided by {std}"] if set(self.std) != {1} else []
        steps += ["standardised"] if self.standardise else []
        return " and ".join(steps) or "fed as they are, from 0 to 255"


def are_pixels(array: Any) -> bool:
    """Whole numbers from 0 to 255. Only in 8 bits can a picture be told when it is nearly black."""
    if array.dtype.kind not in "iuf" or not array.size:
        return False
    in_range = array.min() >= 0 and 1 < array.max() <= 255
    return bool(array.dtype == "uint8" or (in_range and (array == np.rint(array)).all()))
