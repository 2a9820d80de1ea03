"""Runs a .tflite file with LiteRT."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from . import Options

LARGE_BYTES = 64 * 1024**2
# Words in the names of operators that keep values from call to call, or call others that may.
_STATEFUL = {"LSTM", "RNN", "SVDF", "VAR", "CALL", "WHILE", "IF", "RANDOM"}

Shapes = tuple[tuple[int, ...], ...]


def is_large(path: Path) -> bool:
    return path.stat().st_size > LARGE_BYTES


def open_interpreter(path: Path, in_place: bool, threads: int | None = None) -> Any:
    """XNNPACK packs a copy of the weights. The slower built-in kernels read them `in_place`."""
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if in_place else OpResolverType.AUTO
    return Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)


class ByShapes:
    """An interpreter's state has the shapes that it was prepared for, so a few are kept, by shape.

    Each has its own copy of the weights, so a large file gets only one.
    """

    def __init__(self, path: Path) -> None:
        self._most = 1 if is_large(path) else 4
        self._kept: dict[Shapes, Any] = {}

    def get(
        self,
        values: Sequence[Any],
        prepare: Callable[..., Any],
        resize: Callable[[Any, Shapes], bool] | None = None,
    ) -> Any:
        """`resize` says whether it could turn a kept one to new shapes, which saves another."""
        shapes = tuple(value.shape for value in values)
        if shapes not in self._kept and self._kept and resize:
            self._reuse_latest(shapes, resize)
        if shapes not in self._kept and len(self._kept) == self._most:
            del self._kept[next(iter(self._kept))]
        self._kept[shapes] = self._kept.pop(shapes, None) or prepare(*shapes)
        return self._kept[shapes]

    def _reuse_latest(self, shapes: Shapes, resize: Callable[[Any, Shapes], bool]) -> None:
        _, latest = self._kept.popitem()
        if resize(latest, shapes):
            self._kept[shapes] = latest

    def clear(self) -> None:
        self._kept.clear()


class _Prepared(NamedTuple):
    """With the indices of its inputs and outputs."""

    interpreter: Any
    inputs: list[int]
    outputs: list[int]


class LiteRtEngine:
    """It has one interpreter, whose packed weights serve every shape, unless the file has state."""

    def __init__(self, path: Path, options: Options, threads: int | None = None) -> None:
        self._path, self._options, self._threads = path, options, threads
        self.interpreters = ByShapes(path)
        self._has_state = False

    def check(self) -> None:
        self._open().allocate_tensors()

    def _open(self) -> Any:
        return open_interpreter(self._path, bool(self._options.get("in_place")), self._threads)

    def _prepare(self, *shapes: tuple[int, ...]) -> _Prepared:
        interpreter = self._open()
        self._has_state = any(map(_holds_state, interpreter._get_ops_details()))
        stated = interpreter.get_input_details(), interpreter.get_output_details()
        inputs, outputs = ([detail["index"] for detail in side] for side in stated)
        if "inputs" in self._options:
            signature = interpreter._get_full_signature_list()["serving_default"]
            inputs, outputs = (
                [signature[side][name] for name in self._options[side]]
                for side in ("inputs", "outputs")
            )
        prepared = _Prepared(interpreter, inputs, outputs)
        _allocate(prepared, shapes)
        return prepared

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if not self._options.get("one_sample_at_a_time") or len(inputs[0]) == 1:
            return self._invoke(inputs)
        rows = [self._invoke([x[row : row + 1] for x in inputs]) for row in range(len(inputs[0]))]
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def _invoke(self, values: Sequence[Any]) -> list[Any]:
        resize = None if self._has_state else _resize
        interpreter, inputs, outputs = self.interpreters.get(values, self._prepare, resize)
        for index, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]


def _holds_state(operator: Mapping[str, Any]) -> bool:
    return not _STATEFUL.isdisjoint(operator["op_name"].split("_"))


def _allocate(prepared: _Prepared, shapes: Shapes) -> None:
    interpreter = prepared.interpreter
    held = {detail["index"]: tuple(detail["shape"]) for detail in interpreter.get_input_details()}
    for index, shape in zip(prepared.inputs, shapes, strict=True):
        if held[index] != shape:
            interpreter.resize_tensor_input(index, shape)
    interpreter.allocate_tensors()


def _resize(prepared: _Prepared, shapes: Shapes) -> bool:
    try:
        _allocate(prepared, shapes)
    except (RuntimeError, ValueError):  # a new interpreter takes the shapes, or says why not
        return False
    return True


Engine = LiteRtEngine
