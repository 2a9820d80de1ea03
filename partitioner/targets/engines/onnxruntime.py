"""Runs an .onnx file with ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime


class OnnxRuntimeEngine:
    def __init__(self, path: Path, options: dict[str, Any], threads: int | None = None) -> None:
        onnxruntime.disable_telemetry_events()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads or 0
        settings.log_severity_level = 3
        # Otherwise its threads go on spinning on cores that another stage is waiting for.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        providers = options.get("providers", ["CPUExecutionProvider"])
        self._session = onnxruntime.InferenceSession(str(path), settings, providers=providers)
        if self._session.get_providers()[0] != providers[0]:  # it falls back without a word
            raise RuntimeError(f"{providers[0]} could not be started.")
        self._present = [item.name for item in self._session.get_inputs()]
        self._inputs = options.get("inputs", self._present)
        self._outputs = options.get("outputs")

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        fed = dict(zip(self._inputs, inputs, strict=True))
        return list(self._session.run(self._outputs, {name: fed[name] for name in self._present}))
