"""Runs a .tflite file with LiteRT."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from . import Options

LARGE_BYTES = 64 * 1024**2


def is_large(path: Path) -> bool:
    return path.stat().st_size > LARGE_BYTES


def open_interpreter(path: Path, in_place: bool, threads: int | None = None) -> Any:
    """XNNPACK packs a copy of the weights. The slower built-in kernels read them `in_place`."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if in_place else OpResolverType.AUTO
    return Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)


class ByShapes:
    """LiteRT plans its memory for fixed shapes, so a few interpreters are kept, by shape.

    Each has its own copy of the weights, so a large file gets only one.
    """

    def __init__(self, path: Path) -> None:
        self._most = 1 if is_large(path) else 4
        self._kept: dict[tuple[Any, ...], Any] = {}

    def get(self, values: Sequence[Any], prepare: Callable[..., Any]) -> Any:
        shapes = tuple(value.shape for value in values)
        if shapes not in self._kept and len(self._kept) == self._most:
            del self._kept[next(iter(self._kept))]
        self._kept[shapes] = self._kept.pop(shapes, None) or prepare(*shapes)
        return self._kept[shapes]

    def clear(self) -> None:
        self._kept.clear()


class LiteRtEngine:
    def __init__(self, path: Path, options: Options, threads: int | None = None) -> None:
        self._path, self._options, self._threads = path, options, threads
        self.interpreters = ByShapes(path)

    def check(self) -> None:
        self._open().allocate_tensors()

    def _open(self) -> Any:
        return open_interpreter(self._path, bool(self._options.get("in_place")), self._threads)

    def _prepare(self, *shapes: tuple[int, ...]) -> tuple[Any, list[Any], list[Any]]:
        interpreter = self._open()
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        if "inputs" in self._options:
            signature = interpreter._get_full_signature_list()["serving_default"]
            details = {item["index"]: item for item in (*inputs, *outputs)}
            inputs, outputs = (
                [details[signature[side][name]] for name in self._options[side]]
                for side in ("inputs", "outputs")
            )
        for detail, shape in zip(inputs, shapes, strict=True):
            if tuple(detail["shape"]) != shape:
                interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        return interpreter, inputs, outputs

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if not self._options.get("one_sample_at_a_time") or len(inputs[0]) == 1:
            return self._invoke(inputs)
        rows = [self._invoke([x[row : row + 1] for x in inputs]) for row in range(len(inputs[0]))]
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def _invoke(self, values: Sequence[Any]) -> list[Any]:
        interpreter, inputs, outputs = self.interpreters.get(values, self._prepare)
        for detail, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in outputs]


Engine = LiteRtEngine
