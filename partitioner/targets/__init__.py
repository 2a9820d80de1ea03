"""The built-in targets. Each names its exporter, so nothing heavy loads here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from partitioner import formats
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph, Node
from partitioner.targets.smaug import hardware
from partitioner.wording import name_some

AUTO = "auto"


@dataclass(frozen=True)
class Speed:
    """Rough rates for one x86-64 core, for estimates where nothing has been measured."""

    flops_per_second: float
    bytes_per_second: float
    node_seconds: float
    call_seconds: float


@dataclass(frozen=True)
class Target:
    name: str
    label: str
    runtime: str
    formats: tuple[str, ...]
    exporter: str
    speed: Speed
    precision: str = "float32"
    device: str = "cpu"
    keeps_state: bool = False
    trains: bool = False
    missing_dtypes: tuple[str, ...] = ()
    # What layers that Keras has quantised may ask for, as their nodes' `quantization` names it.
    missing_arithmetic: tuple[str, ...] = ()
    # For hardware that is not here: its stages are exported for it, and run on a stand-in.
    emulated: bool = False
    # The target's own knowledge of a node: why it cannot run, and its seconds for one sample.
    node_obstacle: Callable[[Graph, Node], str | None] | None = None
    node_seconds: Callable[[Graph, Node], float] | None = None

    @property
    def takes_samples(self) -> bool:
        return self.precision == "int8" or self.emulated

    @property
    def compiles(self) -> bool:
        return self.runtime == "xla"

    def obstacles(self, graph: Graph, node_ids: Iterable[str]) -> dict[str, list[str]]:
        """The nodes that this target is known not to run, by reason."""
        found: dict[str, list[str]] = {}
        if formats.get(graph.format).default_target != self.name:
            for node_id in node_ids:
                if reason := self._obstacle(graph, graph.by_id[node_id]):
                    found.setdefault(reason, []).append(node_id)
        return found

    def _obstacle(self, graph: Graph, node: Node) -> str | None:
        if node.attrs.get("stateful") and not self.keeps_state:
            return "its state would be lost between calls, as conversion freezes variables"
        for needed in node.attrs.get("quantization", ()):
            if needed in self.missing_arithmetic:
                return (
                    f"Keras has quantised it, and the conversion has no form of its {needed}. It "
                    "runs on 'tf' and 'xla', and the model converts as it was before quantize()"
                )
        for tensor in (*node.outputs, *(graph.tensors[key] for key in node.reads)):
            if tensor.dtype in self.missing_dtypes and not node.is_input:
                return f"the runtime has no kernels for {tensor.dtype} tensors"
        return self.node_obstacle(graph, node) if self.node_obstacle and not node.is_input else None


_TRACEABLE = ("keras", "tfgraph")
_TF = Target(
    "tf",
    "TensorFlow",
    "tensorflow",
    _TRACEABLE,
    "partitioner.targets.tensorflow:export",
    Speed(80e9, 10e9, 15e-6, 250e-6),
    keeps_state=True,
    trains=True,
)
_LITERT = Target(
    "litert",
    "LiteRT",
    "litert",
    (*_TRACEABLE, "tflite"),
    "partitioner.targets.litert:export",
    Speed(100e9, 60e9, 1e-6, 20e-6),
    missing_dtypes=("string", "bfloat16", "float16", "float64"),
    missing_arithmetic=("integer products", "int4 lookups", "float8 rounding"),
)
_ONNX = Target(
    "onnxruntime",
    "ONNX Runtime",
    "onnxruntime",
    (*_TRACEABLE, "onnx"),
    "partitioner.targets.onnxruntime:export",
    Speed(100e9, 60e9, 2e-6, 30e-6),
    missing_dtypes=("string", "bfloat16"),
    missing_arithmetic=("float8 rounding",),
)
_MIXED, _CONVERTED = replace(_TF, formats=("keras",)), replace(_LITERT, formats=_TRACEABLE)
_XLA = replace(_TF, speed=Speed(60e9, 4e9, 2e-6, 250e-6), missing_dtypes=("string",))


def _smaug(backend: str, label: str, precision: str) -> Target:
    return Target(
        f"smaug-{backend.lower()}",
        label,
        "smaug",
        ("keras",),
        "partitioner.targets.smaug.export:export",
        # Only the call's time is taken from here.
        Speed(1, 1, 0, 0),
        precision,
        "accelerator",
        missing_arithmetic=(*_LITERT.missing_arithmetic, "quantised weights"),
        emulated=True,
        node_obstacle=partial(hardware.obstacle, backend),
        node_seconds=partial(hardware.seconds, backend),
    )


_ETHOS_U = replace(
    _LITERT,
    name="ethos-u",
    label="Arm Ethos-U55",
    runtime="vela",
    exporter="partitioner.targets.ethos_u:export",
    # 256 multiply-adds a cycle at 500 MHz, and weights from flash. Vela's own estimate is better.
    speed=Speed(256e9, 0.5e9, 1e-6, 0),
    precision="int8",
    device="accelerator",
    emulated=True,
)

TARGETS = {
    target.name: target
    for target in (
        _TF,
        replace(_MIXED, name="tf-bf16", label="TensorFlow bfloat16", precision="bfloat16"),
        replace(_MIXED, name="tf-fp16", label="TensorFlow float16", precision="float16"),
        replace(_TF, name="tf-gpu", label="TensorFlow on a GPU", device="gpu"),
        replace(_XLA, name="xla", label="XLA", runtime="xla"),
        _LITERT,
        replace(_CONVERTED, name="litert-fp16", label="LiteRT float16", precision="float16"),
        replace(_CONVERTED, name="litert-int8", label="LiteRT int8", precision="int8"),
        _ONNX,
        replace(_ONNX, name="tensorrt", label="TensorRT", runtime="tensorrt", device="gpu"),
        _smaug("Reference", "SMAUG Reference", "float32"),
        _smaug("SMV", "SMAUG SMV", "float16"),
        _ETHOS_U,
        # It stands for another target, and is replaced before anything is exported.
        replace(
            _TF, name=AUTO, label="Fastest in float32", runtime=AUTO, formats=(*formats.FORMATS,)
        ),
    )
}


def get(name: str) -> Target:
    if name not in TARGETS:
        raise StagecutError(
            "unknown_target",
            f"There is no target '{name}'. Choose one of {name_some(list(TARGETS), 20)}.",
        )
    return TARGETS[name]


def for_format(format_name: str) -> list[Target]:
    return [t for t in TARGETS.values() if format_name in t.formats and t.name != AUTO]


def exact_targets(format_name: str, training: bool = False) -> list[Target]:
    """Those that keep float32 results on this machine's cores."""
    exact = (t for t in for_format(format_name) if (t.precision, t.device) == ("float32", "cpu"))
    return [target for target in exact if target.trains or not training]


def choose(name: str | None, format_name: str) -> Target:
    """The named target, or the format's own, if it can run models of that format."""
    model_format = formats.get(format_name)
    target = get(name or model_format.default_target)
    if format_name not in target.formats:
        raise StagecutError(
            "unsupported_on_target",
            f"{model_format.label} models cannot run on {target.label}. "
            f"Choose {name_some([t.name for t in for_format(format_name)], 20)}.",
        )
    return target
