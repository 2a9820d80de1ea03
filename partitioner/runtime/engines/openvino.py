"""Runs a .tflite or .onnx file with OpenVINO, on the processor."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import Options, tflite_ports

# Its converter reports to Intel when it is imported, and OpenVINO does without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

_PRECISIONS = {"float32": "f32", "bfloat16": "bf16"}


class OpenVinoEngine:
    """`settings` are further properties of the compiled model."""

    def __init__(
        self,
        path: Path,
        options: Options,
        threads: int | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        core = openvino.Core()
        model = core.read_model(path)
        self._inputs = options.get("inputs", range(len(model.inputs)))
        self._outputs = options.get("outputs", range(len(model.outputs)))
        if path.suffix == ".tflite":
            self._inputs = tflite_ports.read_ports(path, options, "inputs")
            self._outputs = tflite_ports.read_ports(path, options, "outputs")
        self._one_at_a_time = options.get("one_sample_at_a_time")
        properties = {
            # Left to itself, it takes bfloat16 wherever the processor has that.
            "INFERENCE_PRECISION_HINT": _PRECISIONS[options["precision"]],
            "INFERENCE_NUM_THREADS": threads or 0,
            "ENABLE_CPU_PINNING": False,
            **(settings or {}),
        }
        self.request = core.compile_model(model, "CPU", properties).create_infer_request()

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        if not self._one_at_a_time or len(inputs[0]) == 1:
            return self._invoke(inputs)
        rows = [self._invoke([x[row : row + 1] for x in inputs]) for row in range(len(inputs[0]))]
        return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

    def _invoke(self, inputs: Sequence[Any]) -> list[Any]:
        fed = dict(zip(self._inputs, inputs, strict=True))
        results = self.request.infer(fed, share_inputs=True)
        return [key.copy() if isinstance(key, np.ndarray) else results[key] for key in self._outputs]


Engine = OpenVinoEngine
