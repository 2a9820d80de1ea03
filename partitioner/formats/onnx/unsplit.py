"""Runs the unsplit model in ONNX Runtime. A large one runs on weights that are mapped from disk."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from partitioner.formats.base import Arrays
from partitioner.formats.onnx.files import ROOT, extent_of, is_external, weights_on_disk
from partitioner.formats.onnx.quantised import RoundTrips
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine


class Unsplit:
    """With `is_mapped`, the runtime neither packs nor folds the weights, which would copy them."""

    def __init__(
        self,
        path: Path,
        model: Any,
        inputs: Sequence[str],
        round_trips: RoundTrips,
        is_mapped: bool,
    ) -> None:
        self._path, self._model, self._inputs = path, model, list(inputs)
        self._round_trips, self._is_mapped = round_trips, is_mapped
        self._outputs = [value.name for value in model.graph.output]
        # By the tensors that they give. The untouched model's has None.
        self._engines: dict[tuple[str, ...] | None, OnnxRuntimeEngine] = {}

    def run(self, feeds: Arrays) -> Arrays:
        results = self.engine()([feeds[key] for key in self._inputs])
        return dict(zip(self._outputs, results, strict=True))

    def evaluate(self, feeds: Arrays, tensors: Sequence[str]) -> Arrays:
        results = self.engine(tuple(tensors))([feeds[key] for key in self._inputs])
        return dict(zip(tensors, results, strict=True))

    def engine(self, tensors: tuple[str, ...] | None = None) -> OnnxRuntimeEngine:
        if tensors not in self._engines:
            # Beside a new one, only that of an untouched small model stays.
            stays = tensors is not None and not weights_on_disk(self._model)
            self._engines = {k: v for k, v in self._engines.items() if stays and k is None}
            self._engines[tensors] = self._untouched() if tensors is None else self._giving(tensors)
        return self._engines[tensors]

    def release(self) -> None:
        self._engines.clear()

    def _untouched(self) -> OnnxRuntimeEngine:
        if not self._is_mapped:
            # The runtime misses weights behind a link, or under a name as Windows spells it.
            with contextlib.suppress(Exception):
                return OnnxRuntimeEngine(self._path, {"inputs": self._inputs})
        return self._load(self._model, self._outputs)

    def _giving(self, tensors: Sequence[str]) -> OnnxRuntimeEngine:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        inner = [key for key in tensors if key not in self._outputs]
        del model.graph.node[:]
        model.graph.node.extend(self._round_trips.added(self._model.graph.node, inner, inner))
        model.graph.output.extend(onnx.ValueInfoProto(name=key) for key in inner)
        return self._load(model, tensors)

    def _load(self, model: Any, outputs: Sequence[str]) -> OnnxRuntimeEngine:
        settings = onnxruntime.SessionOptions()
        folder = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(folder, str(ROOT))
        if not {*outputs} <= {*self._outputs}:
            # It would fuse a convolution with a sum, even where the convolution's output is wanted.
            skipped = "optimization.disable_specified_optimizers"
            settings.add_session_config_entry(skipped, "ConvAddActivationFusion")
        if self._is_mapped:
            model = _with_open_weights(model)
            for name, value in self._mapped.items():
                settings.add_initializer(name, value)
        options = {"inputs": self._inputs, "outputs": list(outputs), "frugal": self._is_mapped}
        return OnnxRuntimeEngine(model.SerializeToString(), options, settings=settings)

    @functools.cached_property
    def _mapped(self) -> Mapping[str, Any]:
        """The runtime would map them for writing, which counts against a limit on memory.

        It still does so for types that NumPy lacks, and for weights that lie within nodes.
        """
        files = functools.cache(lambda path: np.memmap(path, np.uint8, "r"))
        values = {}
        for tensor in filter(is_external, self._model.graph.initializer):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if dtype.isbuiltin == 1:
                path, offset, length = extent_of(tensor)
                array = files(path)[offset : offset + length].view(dtype).reshape(tensor.dims)
                values[tensor.name] = onnxruntime.OrtValue.ortvalue_from_numpy(array)
        return values


def _with_open_weights(original: Any) -> Any:
    """A weight that is also an input could be given anew, so the optimiser leaves it alone."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    model.ir_version = max(model.ir_version, 4)
    listed = {value.name for value in model.graph.input}
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in filter(is_external, model.graph.initializer)
        if tensor.name not in listed
    )
    return model
