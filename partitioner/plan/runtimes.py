"""What the planner knows of each runtime. `partitioner.targets` declares them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph, Node, Weight
from partitioner.graph.traits import TRACEABLE, TRAITS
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
class Runtime:
    name: str
    label: str
    backend: str
    # The kinds of piece that `export` takes, from `graph.traits`.
    takes: tuple[str, ...]
    export: Callable[..., Any]
    speed: Speed
    precision: str = "float32"
    device: str = "cpu"
    # Runtimes whose files it runs as they are. Its `export` then takes what one of them exported.
    borrows: tuple[str, ...] = ()
    # The size of its weights against the model's own.
    weight_scale: float = 1
    compiles: bool = False
    keeps_state: bool = False
    trains: bool = False
    missing_dtypes: tuple[str, ...] = ()
    # What layers that Keras has quantised may ask for, as their nodes' `quantization` names it.
    missing_arithmetic: tuple[str, ...] = ()
    # For hardware that is not here: its stages are exported for it, and run on a stand-in.
    emulated: bool = False
    # What this machine lacks for it, besides a GPU.
    why_missing: Callable[[], str | None] | None = None
    # The runtime's own knowledge of a node: why it cannot run, and its seconds for one sample.
    node_obstacle: Callable[[Graph, Node], str | None] | None = None
    node_seconds: Callable[[Graph, Node], float] | None = None
    # Where it quantises only some nodes: those that need ranges, and what each weight becomes.
    node_calibrates: Callable[[Node], bool] | None = None
    node_weight_bytes: Callable[[Graph, Node, Weight], int] | None = None

    def writer(self, format_name: str) -> "Runtime":
        """The runtime that writes its files for models of this format."""
        lenders = (RUNTIMES[name] for name in self.borrows)
        return next((lender for lender in lenders if format_name in lender.formats), self)

    def calibrates(self, graph: Graph, node_ids: Iterable[str]) -> bool:
        """Whether a stage of these nodes takes its ranges from samples."""
        if self.node_calibrates:
            return any(self.node_calibrates(graph.by_id[key]) for key in node_ids)
        return self.precision == "int8" and TRACEABLE in graph.traits.pieces

    def stored_bytes(self, graph: Graph, node: Node, weight: Weight) -> int:
        if self.node_weight_bytes:
            return self.node_weight_bytes(graph, node, weight)
        return round(weight.nbytes * self.weight_scale)

    def weight_bytes(self, graph: Graph, nodes: Iterable[Node]) -> int:
        """In the file of a stage. A weight that several of its nodes read is stored once."""
        sizes: dict[str, int] = {}
        for node in nodes:
            for weight in node.weights:
                size = self.stored_bytes(graph, node, weight)
                sizes[weight.id] = max(size, sizes.get(weight.id, 0))
        return sum(sizes.values())

    @property
    def formats(self) -> tuple[str, ...]:
        if self.name == AUTO:
            return tuple(TRAITS)
        return tuple(name for name, traits in TRAITS.items() if {*traits.pieces} & {*self.takes})

    def obstacles(self, graph: Graph, node_ids: Iterable[str]) -> dict[str, list[str]]:
        """The nodes that this runtime is known not to run, by reason."""
        found: dict[str, list[str]] = {}
        if graph.traits.default_target != self.name:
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
                    f"Keras has quantised it, and the conversion does not support its {needed}. It "
                    "runs on 'tf' and 'xla', and the model converts as it was before quantize()"
                )
        for tensor in (*node.outputs, *(graph.tensors[key] for key in node.reads)):
            if tensor.dtype in self.missing_dtypes and not node.is_input:
                return f"the runtime has no kernels for {tensor.dtype} tensors"
        return self.node_obstacle(graph, node) if self.node_obstacle and not node.is_input else None


RUNTIMES: dict[str, Runtime] = {}


def register(*added: Runtime) -> None:
    RUNTIMES.update({runtime.name: runtime for runtime in added})


def get(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise StagecutError(
            "unknown_target",
            f"There is no target '{name}'. Choose one of {name_some(list(RUNTIMES), 20)}.",
        )
    return RUNTIMES[name]


def for_format(format_name: str) -> list[Runtime]:
    return [r for r in RUNTIMES.values() if format_name in r.formats and r.name != AUTO]


def exact(format_name: str, training: bool = False) -> list[Runtime]:
    """Those that keep float32 results on this machine's cores."""
    plain = (r for r in for_format(format_name) if (r.precision, r.device) == ("float32", "cpu"))
    present = (r for r in plain if not (r.why_missing and r.why_missing()))
    return [runtime for runtime in present if runtime.trains or not training]


def choose(name: str | None, format_name: str) -> Runtime:
    """The named runtime, or the format's own, if it can run models of that format."""
    traits = TRAITS[format_name]
    runtime = get(name or traits.default_target)
    if format_name not in runtime.formats:
        raise StagecutError(
            "unsupported_on_target",
            f"{traits.label} models cannot run on {runtime.label}. "
            f"Choose {name_some([other.name for other in for_format(format_name)], 20)}.",
        )
    return runtime
