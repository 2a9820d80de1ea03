"""What each runtime takes of a process's memory, as measured on x86-64 Linux."""

import math
from dataclasses import dataclass, replace

from partitioner import limits
from partitioner.graph.graph import Graph
from partitioner.graph.traits import GRAPH_DEF, ONNX_FILE
from partitioner.plan.runtimes import Runtime

_MB, _KB = 1e6, 1e3


@dataclass(frozen=True)
class Appetite:
    """The first six are bytes, and the others are copies of what they name."""

    # Python with the runtime imported.
    idle: float
    # The runtime's code and tables that running any stage touches.
    to_run: float
    per_layer: float
    # Times the root of the layers: ever fewer of them bring code or kernels that are new.
    novelty: float = 0
    # For each convolution or matrix product, where a kernel is generated for it.
    per_product: float = 0
    # In place of `to_run` while it loads.
    to_load: float = 0
    # Of the weights while it runs: its own, and those that are pages of the file.
    kept: float = 1
    mapped: float = 0
    # While it loads: of all weights, and on top of the kernels of convolutions, of the largest
    # weight, or of the largest kernel.
    loaded: float = 0
    kernels: float = 0
    largest: float = 0
    largest_kernel: float = 0
    # Of the tensors that are alive together inside the stage. An arena has gaps.
    arena: float = 1.3
    # In its place where at most two are alive, if the runtime then fits them without gaps.
    chain_arena: float | None = None
    # Of the tensors inside a layer.
    scratch: float = 1
    inputs: float = 1
    outputs: float = 1
    # Of the largest tensor that a Keras layer reshapes for another of the stage.
    reshaped: float = 0
    # Where the stage has a matrix product: of that tensor too, or of its inputs if they are more.
    input_layouts: float = 0
    # Of its outputs, in a stage that has little else: a kernel works in a layout of its own.
    output_layouts: float = 2.2
    # Of one sample's tensors, for the pointers that integer convolutions keep to each window.
    windows: float = 0
    # Whether a stage with a loop runs one sample at a time.
    loops_by_sample: bool = False

    def for_layers(self, count: float) -> float:
        """What a running stage takes whatever its weights and tensors."""
        return self.to_run + self.per_layer * count + self.novelty * math.sqrt(count)


_TENSORFLOW = Appetite(
    idle=228 * _MB,
    to_load=74 * _MB,
    to_run=77 * _MB,
    per_layer=160 * _KB,
    novelty=2 * _MB,
    loaded=1,
    largest=3,  # its random start, its values as read, and those as a tensor
    arena=1.9,
    inputs=3,
    outputs=0,
)
_XLA = replace(_TENSORFLOW, to_run=165 * _MB, novelty=8 * _MB, kept=2.2, arena=1, inputs=2)
_LITERT_INT8 = Appetite(
    idle=58 * _MB,
    to_run=5.2 * _MB,
    per_layer=3 * _KB,
    novelty=130 * _KB,
    mapped=1,
    arena=1.25,
    scratch=0.9,
    outputs=2,  # the interpreter's own, and the copy that it hands out
    loops_by_sample=True,
)
_LITERT = replace(
    _LITERT_INT8,
    chain_arena=1,
    scratch=1.2,
    reshaped=1,  # XNNPACK leaves a computed shape to the interpreter, which copies
    input_layouts=1,
    output_layouts=0,
)
_ONNX_RUNTIME = Appetite(
    idle=70 * _MB,
    to_load=10.7 * _MB,
    to_run=12.6 * _MB,
    per_layer=30 * _KB,
    loaded=2,
    largest_kernel=3,
    arena=1.25,
    scratch=0.7,
    inputs=0.8,
    outputs=0,
)
_OPENVINO = Appetite(
    idle=66 * _MB,
    to_load=42.5 * _MB,
    to_run=39.5 * _MB,
    per_layer=60 * _KB,
    per_product=120 * _KB,
    kept=2,
    loaded=2,
    kernels=1,  # those of a TFLite file are turned to its own order
    arena=1.1,
    scratch=0.4,
    inputs=0,
    outputs=0,
    loops_by_sample=True,
)
_BY_BACKEND = {
    "tensorflow": _TENSORFLOW,
    "xla": _XLA,
    "litert": _LITERT,
    "onnxruntime": _ONNX_RUNTIME,
    "openvino": _OPENVINO,
}
# Of one that has not been measured: it reads its file, and packs a copy of the weights.
_UNKNOWN = Appetite(idle=70 * _MB, to_run=20 * _MB, per_layer=30 * _KB, kept=2)


def appetite_of(runtime: Runtime, graph: Graph) -> Appetite:
    usual = _BY_BACKEND.get(runtime.backend, _UNKNOWN)
    if runtime.backend == "litert" and runtime.precision == "float16":
        return replace(usual, kept=4)  # it widens the weights, and then packs those
    if runtime.backend == "litert" and runtime.precision == "int8":
        return _LITERT_INT8
    if usual is _ONNX_RUNTIME and runtime.node_calibrates:
        usual = replace(usual, to_run=13 * _MB, arena=1.55, scratch=1.2, inputs=0, windows=1.5)
    if runtime.backend == "onnxruntime" and _has_weights_apart(graph):
        return replace(usual, loaded=1, largest=1.7, largest_kernel=0)
    if usual is _OPENVINO and ONNX_FILE in graph.traits.pieces:
        return replace(usual, to_run=42 * _MB, loaded=0, kernels=0)
    if runtime.trains and GRAPH_DEF in graph.traits.pieces:
        # Tracing, and each pass over the graph, copy its constants. Keras is not loaded.
        return replace(
            usual, kept=12 if runtime.compiles else 14, to_run=usual.to_run - usual.novelty
        )
    return usual


def _has_weights_apart(graph: Graph) -> bool:
    """Its stages' weights are then mapped from a file of their own, one at a time."""
    is_large = graph.columns.weight_bytes.sum() > limits.SMALL_MODEL_BYTES
    return bool(is_large) and ONNX_FILE in graph.traits.pieces
