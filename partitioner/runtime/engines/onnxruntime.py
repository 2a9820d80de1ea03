"""Runs an .onnx file with ONNX Runtime."""

import ctypes
import importlib
import importlib.util
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..memory import loading_weights
from . import Options

# Types that NumPy only has through ml_dtypes: their name there, ONNX's number, and their bits.
NARROW_TYPES = {
    "tensor(bfloat16)": ("bfloat16", 16, 16),
    "tensor(float8e4m3fn)": ("float8_e4m3fn", 17, 8),
    "tensor(float8e4m3fnuz)": ("float8_e4m3fnuz", 18, 8),
    "tensor(float8e5m2)": ("float8_e5m2", 19, 8),
    "tensor(float8e5m2fnuz)": ("float8_e5m2fnuz", 20, 8),
    "tensor(uint4)": ("uint4", 21, 4),
    "tensor(int4)": ("int4", 22, 4),
    "tensor(float4e2m1)": ("float4_e2m1fn", 23, 4),
    "tensor(float8e8m0)": ("float8_e8m0fnu", 24, 8),
    "tensor(uint2)": ("uint2", 25, 2),
    "tensor(int2)": ("int2", 26, 2),
}
_MOST_FOLDED_BYTES = "optimization.constant_folding_max_output_size_in_bytes"


class OnnxRuntimeEngine:
    def __init__(
        self,
        model: Path | bytes,
        options: Options,
        threads: int | None = None,
        settings: Any = None,
    ) -> None:
        onnxruntime.disable_telemetry_events()
        settings = settings or onnxruntime.SessionOptions()
        if options.get("frugal"):
            # Slower, but external weights stay mapped from disk, and no memory is kept for reuse.
            settings.add_session_config_entry("session.disable_prepacking", "1")
            settings.add_session_config_entry(_MOST_FOLDED_BYTES, str(2**20))
            settings.enable_cpu_mem_arena = False
        # A pattern is a second block for all tensors, beside the arena that the first call filled.
        settings.enable_mem_pattern = False
        settings.intra_op_num_threads = threads or 0
        settings.log_severity_level = 3
        # Otherwise its threads go on spinning on cores that another stage is waiting for.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        providers = options.get("providers", ["CPUExecutionProvider"])
        if "TensorrtExecutionProvider" in providers:
            prepare_tensorrt()
        if options.get("first_provider_only"):
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # With its fallback, a provider that fails is swapped for another, even in mid-run.
        with loading_weights(is_alone=bool(threads)):
            self._session = onnxruntime.InferenceSession(
                model, settings, providers=providers, enable_fallback=False
            )
        if self._session.get_providers()[0] != providers[0]:  # one that cannot load is skipped
            raise RuntimeError(f"{providers[0]} could not be started.")
        if options.get("first_provider_only"):
            require_provider(self._session, providers[0])
        self._input_types = {item.name: item.type for item in self._session.get_inputs()}
        self.output_types = {item.name: item.type for item in self._session.get_outputs()}
        self.optional_inputs = {item.name for item in self._session.get_overridable_initializers()}
        self._inputs = options.get("inputs", list(self._input_types))
        self._outputs = options.get("outputs")
        self._gives_narrow = not NARROW_TYPES.keys().isdisjoint(self.output_types.values())
        if self._gives_narrow or not NARROW_TYPES.keys().isdisjoint(self._input_types.values()):
            importlib.import_module("ml_dtypes")

    def __call__(
        self, inputs: Sequence[Any], optional: Mapping[str, Any] | None = None
    ) -> list[Any]:
        """`optional` has values, by name, for some of the `optional_inputs`."""
        given = dict(zip(self._inputs, inputs, strict=True))
        fed = {
            name: to_ort_value(given[name], kind)
            if self._gives_narrow or kind in NARROW_TYPES
            else given[name]
            for name, kind in self._input_types.items()
        }
        for name, array in (optional or {}).items():
            fed[name] = to_ort_value(array, "") if self._gives_narrow else array
        if not self._gives_narrow:
            return list(self._session.run(self._outputs, fed))
        return [from_ort_value(v) for v in self._session.run_with_ort_values(self._outputs, fed)]

    def in_place(
        self, buffers: Mapping[tuple[str, str], Any], outputs: Sequence[str]
    ) -> Callable[[Mapping[str, Any]], list[Any]]:
        """A call from the other inputs by name to `outputs`. It updates each of the `buffers`,
        which is both an input and an output."""
        binding = self._session.io_binding()
        for name in outputs:  # they come back in the order in which they were first bound
            binding.bind_output(name)
        values = {names: to_ort_value(array, "") for names, array in buffers.items()}
        for (before, after), value in values.items():
            binding.bind_ortvalue_input(before, value)
            binding.bind_ortvalue_output(after, value)

        def call(inputs: Mapping[str, Any], _kept_alive: Any = values) -> list[Any]:
            fed = {name: to_ort_value(array, "") for name, array in inputs.items()}
            for name, value in fed.items():
                binding.bind_ortvalue_input(name, value)
            self._session.run_with_iobinding(binding)
            results = binding.get_outputs_as_ortvaluevector()
            arrays = [results[place].numpy().copy() for place in range(len(outputs))]
            for name in outputs:  # the next call may give other shapes
                binding.bind_output(name)
            return arrays

        return call


def prepare_tensorrt() -> None:
    # TF32 rounds the factors of float32 products to 10 bits. Only this turns it off in TensorRT.
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    # NVIDIA's libraries, where pip has installed them, are not on the loader's path.
    onnxruntime.preload_dlls()
    if importlib.util.find_spec("tensorrt_libs"):
        importlib.import_module("tensorrt_libs")


def require_provider(session: Any, provider: str) -> None:
    """ONNX Runtime hands each node that a provider lacks to the next one, without a word."""
    left = [
        f"'{node.name}' ({node.op_type})" if node.name else node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != provider
        for node in part.get_nodes()
    ]
    if left:
        named = ", ".join(left[:5]) + (f" and {len(left) - 5} more" if len(left) > 5 else "")
        raise RuntimeError(
            f"{provider} does not take {named}. An offload plan keeps such nodes on another target."
        )


def to_ort_value(array: Any, kind: str) -> Any:
    if kind not in NARROW_TYPES:
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    dtype, number, bits = NARROW_TYPES[kind]
    content = np.asarray(array, dtype).ravel().view("uint8")
    if bits < 8:  # NumPy gives each value a byte, where ONNX packs them
        spread = np.unpackbits(content[:, None], axis=1, count=bits, bitorder="little")
        content = np.packbits(spread, bitorder="little")
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, number)
    if content.size:
        ctypes.memmove(value.data_ptr(), content.ctypes.data, content.size)
    return value


def from_ort_value(value: Any) -> Any:
    if value.data_type() not in NARROW_TYPES:
        return value.numpy().copy()  # the view would end with `value`
    dtype, _, bits = NARROW_TYPES[value.data_type()]
    content = np.empty(value.tensor_size_in_bytes(), "uint8")
    if content.size:
        ctypes.memmove(content.ctypes.data, value.data_ptr(), content.size)
    if bits < 8:
        spread = np.unpackbits(content, count=math.prod(value.shape()) * bits, bitorder="little")
        content = np.packbits(spread.reshape(-1, bits), axis=1, bitorder="little")
    return content.view(dtype).reshape(value.shape())


Engine = OnnxRuntimeEngine
