"""The targets that a stage can run on. Each names its exporter, so nothing heavy loads here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from partitioner import formats
from partitioner.errors import StagecutError, name_some
from partitioner.graph.graph import Graph, Node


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
    formats: tuple[str, ...]
    exporter: str
    speed: Speed
    keeps_state: bool = False
    missing_dtypes: tuple[str, ...] = ()
    trains: bool = False
    compiles: bool = False
    precision: str = "float32"
    device: str = "cpu"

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
        for tensor in (*node.outputs, *(graph.tensors[key] for key in node.reads)):
            if tensor.dtype in self.missing_dtypes:
                return f"the runtime has no kernels for {tensor.dtype} tensors"
        return None


_TENSORFLOW = ("keras", "tfgraph")
_TF = Target(
    "tf",
    "TensorFlow",
    _TENSORFLOW,
    "partitioner.targets.tensorflow:export",
    Speed(80e9, 10e9, 15e-6, 250e-6),
    keeps_state=True,
    trains=True,
)
_TF_KERAS = replace(_TF, formats=("keras",))

TARGETS = {
    target.name: target
    for target in (
        _TF,
        replace(
            _TF,
            name="xla",
            label="XLA",
            speed=Speed(60e9, 4e9, 2e-6, 250e-6),
            missing_dtypes=("string",),
            compiles=True,
        ),
        replace(_TF_KERAS, name="tf-bf16", label="TensorFlow bfloat16", precision="bfloat16"),
        replace(_TF_KERAS, name="tf-fp16", label="TensorFlow float16", precision="float16"),
        replace(_TF, name="tf-gpu", label="TensorFlow on a GPU", device="gpu"),
        Target(
            "litert",
            "LiteRT",
            (*_TENSORFLOW, "tflite"),
            "partitioner.targets.litert:export",
            Speed(100e9, 60e9, 1e-6, 20e-6),
            missing_dtypes=("string", "bfloat16", "float16", "float64"),
        ),
        Target(
            "onnxruntime",
            "ONNX Runtime",
            (*_TENSORFLOW, "onnx"),
            "partitioner.targets.onnxruntime:export",
            Speed(100e9, 60e9, 2e-6, 30e-6),
            missing_dtypes=("string", "bfloat16"),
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
    return [target for target in TARGETS.values() if format_name in target.formats]


def choose(name: str | None, format_name: str) -> Target:
    """The named target, or the format's own, if it can run models of that format."""
    model_format = formats.get(format_name)
    target = get(name or model_format.default_target)
    if format_name not in target.formats:
        raise StagecutError(
            "unsupported_on_target",
            f"{model_format.label} models are cut in their own format, which {target.label} does "
            f"not run. Choose {name_some([t.name for t in for_format(format_name)])}.",
        )
    return target
