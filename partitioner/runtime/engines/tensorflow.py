"""Runs a .keras file or a frozen GraphDef with TensorFlow, optionally compiled by XLA."""

import contextlib
import functools
import importlib
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from ..memory import loading_weights, map_large_blocks
from . import Options

LARGE_BYTES = 4 * 1024**2


class TensorFlowEngine:
    def __init__(self, path: Path, options: Options, threads: int | None = None) -> None:
        use_device(options.get("device", "cpu"), threads)
        if options.get("frugal"):
            map_large_blocks()
        self._device = "/GPU:0" if options.get("device") == "gpu" else "/CPU:0"
        self._compile = bool(options.get("xla"))
        # The first call optimises or compiles the graph, which copies any weights in it.
        self._is_alone, self._is_loading = bool(threads), True
        self._graph: tuple[Any, int] | None = None
        if path.suffix == ".keras":
            # Keras walks a model recursively, a frame for each layer in depth.
            sys.setrecursionlimit(max(sys.getrecursionlimit(), 200_000))
            with tf.device(self._device), loading_weights(self._is_alone):
                self._model = load_keras(path)
            if options.get("device") != "gpu":
                avoid_cudnn(self._model)
            self._compute = self._call_model
        else:
            graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
            count = len(options["outputs"])
            self._graph = graph_def, count
            self._compute = lambda *inputs: call_graph(graph_def, inputs, count)
        self._for_shapes = functools.lru_cache(maxsize=8)(self._trace)

    def _call_model(self, *inputs: Any) -> list[Any]:
        results = self._model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)
        return list(keras.tree.flatten(results))

    def _trace(self, *specs: tuple[Any, Any]) -> Any:
        if self._graph and not self._compile:  # a function around it would copy its weights again
            return wrap_graph(*self._graph, [tf.TensorSpec(*spec) for spec in specs])
        function = tf.function(self._compute, jit_compile=self._compile, autograph=False)
        traced = function.get_concrete_function(*(tf.TensorSpec(*spec) for spec in specs))
        avoid_fusion_crash(traced.graph)
        return traced

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        with tf.device(self._device):
            tensors = [tf.convert_to_tensor(value) for value in inputs]
            if self._is_loading:
                self._is_loading = False
                with loading_weights(self._is_alone):
                    return self._run(tensors)
            return self._run(tensors)

    def _run(self, tensors: Sequence[Any]) -> list[Any]:
        function = self._for_shapes(*((tuple(t.shape), t.dtype) for t in tensors))
        return [np.asarray(result) for result in function(*tensors)]


def load_keras(path: Path) -> Any:
    """Keras reads a zipped file's weights into memory whole, beside its variables."""
    if path.stat().st_size <= LARGE_BYTES:
        return keras.saving.load_model(path, compile=False)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        return keras.saving.load_model(folder, compile=False)


def use_device(device: str, threads: int | None) -> None:
    """With `threads`, this process runs one stage, and has not run any op yet."""
    # Recent GPUs would otherwise round the factors of each float32 product to 10 bits.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if threads:
        with contextlib.suppress(RuntimeError):
            if device != "gpu":
                tf.config.set_visible_devices([], "GPU")
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)
    if device == "gpu" and not tf.config.get_visible_devices("GPU"):
        raise RuntimeError("the stage is placed on a GPU, and TensorFlow sees none.")


def avoid_cudnn(model: Any) -> None:
    """Keras takes cuDNN's recurrent ops whenever it sees a GPU, wherever the layer is placed."""
    for layer in model._flatten_layers():
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False


def avoid_fusion_crash(graph: Any) -> None:
    """TensorFlow's oneDNN pass takes a Pad that is added to a convolution for that one's input."""
    pending = [op for op in graph.get_operations() if op.type in ("Pad", "PadV2")]
    while pending:
        for reader in pending.pop().outputs[0].consumers():
            if reader.type in ("Add", "AddV2", "AddN"):
                tf.config.optimizer.set_experimental_options({"remapping": False})
            pending += [reader] if reader.type == "Identity" else []


def port_name(side: str, index: int) -> str:
    return f"stage/{side}_{index}"


def call_graph(graph_def: Any, inputs: Sequence[Any], output_count: int) -> list[Any]:
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
    return list(wrap_graph(graph_def, output_count, specs)(*inputs))


def wrap_graph(graph_def: Any, output_count: int, specs: Sequence[Any]) -> Any:
    def compute(*values: Any) -> Any:
        fed = {port_name("input", index): value for index, value in enumerate(values)}
        wanted = [f"{port_name('output', index)}:0" for index in range(output_count)]
        return tf.graph_util.import_graph_def(graph_def, fed, wanted, name="")

    for function in graph_def.library.function:
        if not context.context().has_function(function.signature.name):
            context.context().add_function_def(function)
    # tf.function would add control edges of its own, which break TensorFlow 1's loops.
    wrapped = tf.compat.v1.wrap_function(compute, specs)
    avoid_fusion_crash(wrapped.graph)
    return wrapped


def import_custom_objects(module: str) -> Any:
    """Make the classes and functions of a module, or of a .py file, known to Keras."""
    if module.endswith(".py"):
        sys.path.insert(0, str(Path(module).resolve().parent))
        module = Path(module).stem
    elif "" not in sys.path:
        sys.path.append("")
    imported = importlib.import_module(module)
    for name, value in vars(imported).items():
        origin = str(getattr(value, "__module__", "")).split(".")[0]
        if callable(value) and origin not in ("keras", "builtins") and not name.startswith("_"):
            keras.saving.get_custom_objects().setdefault(name, value)
    return imported


Engine = TensorFlowEngine
