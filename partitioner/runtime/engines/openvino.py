"""Runs a .tflite or .onnx file with OpenVINO, on the processor."""

import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..memory import loading_weights
from . import Options
from .tflite_ports import read_ports

_CONVERTER = "openvino.tools.ovc"
_PRECISIONS = {"float32": "f32", "bfloat16": "bf16"}
_WIDE_INTEGERS = frozenset(map(np.dtype, ("int64", "uint32", "uint64")))
_ANY = -1

Shapes = list[tuple[int, ...]]


def _import_quietly() -> Any:
    """Importing OpenVINO's converter reports to Intel, so that waits until a program wants it."""
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        module: Any = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]

    def convert_model(*given: Any, **named: Any) -> Any:
        return importlib.import_module(_CONVERTER).convert_model(*given, **named)

    module.convert_model = convert_model
    return module


openvino = _import_quietly()


def has_bfloat16() -> bool:
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine:
    """`settings` are further properties of the compiled model, and `request` ran the last call.

    Fixed shapes run faster, so it compiles for those of its first call. When others follow, it
    compiles once more, with open sizes. Each form holds the weights, so only one is kept.
    """

    def __init__(
        self,
        path: Path,
        options: Options,
        threads: int | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        if options["precision"] == "bfloat16" and not has_bfloat16():
            raise RuntimeError(
                "This processor has no bfloat16 instructions, so it can neither run nor verify the "
                "stage. The target 'openvino' runs on it."
            )
        self._path, self._threads, self._core = path, threads, openvino.Core()
        self._properties = _properties(options["precision"], threads) | (settings or {})
        self._one_at_a_time = options.get("one_sample_at_a_time")
        self._model = model = self._read()
        # A converted ONNX file lists them in the stage's order too.
        self._inputs: Sequence[Any] = range(len(model.inputs))
        self._outputs: Sequence[Any] = range(len(model.outputs))
        if path.suffix == ".tflite":
            self._inputs = read_ports(path, options, "inputs")
            self._outputs = read_ports(path, options, "outputs")
        self.request: Any = None
        self._shapes: Shapes = []

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if not self._one_at_a_time or len(inputs[0]) == 1:
            return self._invoke(inputs)
        rows = [self._invoke([x[row : row + 1] for x in inputs]) for row in range(len(inputs[0]))]
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def _invoke(self, inputs: Sequence[Any]) -> list[Any]:
        _require_32_bits(inputs)
        shapes = [value.shape for value in inputs]
        if self.request is None or (shapes != self._shapes and not _fit(shapes, self._shapes)):
            self._compile(shapes)
        fed = dict(zip(self._inputs, inputs, strict=True))
        with _explaining():
            results = self.request.infer(fed, share_inputs=True).to_tuple()
        return [results[port] if isinstance(port, int) else port.copy() for port in self._outputs]

    def _read(self) -> Any:
        with _explaining():
            return self._core.read_model(self._path)

    def _compile(self, shapes: Shapes) -> None:
        self.request = None
        with loading_weights(is_alone=bool(self._threads)), _explaining():
            model, self._model = self._model or self._read(), None
            if self._shapes:
                declared = [model.input(port).partial_shape for port in self._inputs]
                shapes = list(map(_opened, shapes, self._shapes, declared))
            self._shapes = shapes
            model.reshape(dict(zip(self._inputs, map(openvino.PartialShape, shapes), strict=True)))
            compiled = self._core.compile_model(model, "CPU", self._properties)
            self.request = compiled.create_infer_request()
            del model


def _fit(shapes: Shapes, compiled: Shapes) -> bool:
    return all(
        len(shape) == len(own) and all(o in (_ANY, n) for n, o in zip(shape, own, strict=True))
        for shape, own in zip(shapes, compiled, strict=True)
    )


def _opened(shape: tuple[int, ...], before: tuple[int, ...], declared: Any) -> tuple[int, ...]:
    """A size is left open if it has changed, or if the file says that it may."""
    if len(shape) != len(before):
        return (_ANY,) * len(shape)
    is_declared = declared.rank.is_static and len(declared) == len(shape)
    return tuple(
        _ANY if size != before[axis] or (is_declared and declared[axis].is_dynamic) else size
        for axis, size in enumerate(shape)
    )


def _properties(precision: str, threads: int | None) -> dict[str, Any]:
    return {
        # Left to itself, it takes 16 bits wherever the processor has them, and 8 for some tensors.
        "INFERENCE_PRECISION_HINT": _PRECISIONS[precision],
        "KV_CACHE_PRECISION": _PRECISIONS[precision],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads or 0,
        # A stage's process has cores of its own. OpenVINO would give each stage the first ones.
        "ENABLE_CPU_PINNING": False,
        **({"ENABLE_HYPER_THREADING": True} if threads else {}),
    }


def _require_32_bits(inputs: Sequence[Any]) -> None:
    for value in inputs:
        if value.dtype in _WIDE_INTEGERS and not np.array_equal(value, value.astype("int32")):
            raise ValueError("OpenVINO computes integers in 32 bits, and an input needs more.")


@contextmanager
def _explaining() -> Iterator[None]:
    """Its messages begin with the lines of its own source that they passed through."""
    try:
        yield
    except RuntimeError as error:
        if lacking := re.search(r"No conversion rule found for operations: (.*)", str(error)):
            raise RuntimeError(f"OpenVINO does not support {lacking[1].strip()}.") from error
        lines = (line for line in str(error).splitlines() if not re.search(r"\.[ch]pp:\d+", line))
        raise RuntimeError(" ".join(lines).strip() or str(error)) from error


Engine = OpenVinoEngine
