"""Runs a .tflite file with LiteRT."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from . import Options


class LiteRtEngine:
    """LiteRT plans its memory for fixed shapes, so a few interpreters are kept, by shape."""

    def __init__(self, path: Path, options: Options, threads: int | None = None) -> None:
        self._path, self._options, self._threads = path, options, threads
        self._for_shapes = functools.lru_cache(maxsize=4)(self._prepare)

    def check(self) -> None:
        Interpreter(str(self._path)).allocate_tensors()

    def _prepare(self, *shapes: tuple[int, ...]) -> tuple[Any, list[Any], list[Any]]:
        interpreter = Interpreter(str(self._path), num_threads=self._threads)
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
        interpreter, inputs, outputs = self._for_shapes(*(value.shape for value in values))
        for detail, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in outputs]


Engine = LiteRtEngine
