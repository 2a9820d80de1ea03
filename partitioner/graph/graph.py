"""The graph that every format is read into."""

import hashlib
import math
import re
from dataclasses import dataclass, field
from functools import cached_property

from partitioner.errors import StagecutError, require_version
from partitioner.graph.columns import Columns
from partitioner.graph.decoder import Decoder, find_decoder
from partitioner.graph.holders import state_groups
from partitioner.graph.insides import Insides
from partitioner.graph.lifetimes import Lifetimes
from partitioner.graph.masks import value_tensors
from partitioner.graph.outline import Outline
from partitioner.graph.processing import Processing
from partitioner.graph.receptive import ReceptiveFields
from partitioner.graph.steps import Steps
from partitioner.graph.stored import (
    Attributes,
    GraphDict,
    InputDict,
    NodeDict,
    PortDict,
    SampleFacts,
    SampleKind,
    TensorDict,
    TensorKind,
)
from partitioner.graph.traits import TRAITS, Traits
from partitioner.wording import name_some, suggest

GRAPH_VERSION = 1
# The attribute of a node that has another name in its file. Plans may go by either.
EXPORTED_AS = "exported_as"
INPUT_OP = "Input"

Shape = tuple[int | None, ...]


def dtype_bytes(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(1, int(bits.group()) // 8) if bits else 1


def leading_batch_axis(shape: Shape | None) -> int | None:
    """Where the batch is taken to be when the model says no more."""
    return 0 if shape is None or shape[:1] == (None,) else None


@dataclass(frozen=True)
class Tensor:
    """`shape` keeps dynamic dimensions as None; `example` fills them in for one sample."""

    id: str
    shape: Shape | None
    dtype: str
    example: tuple[int, ...] | None = None
    kind: TensorKind = "value"

    @property
    def elements(self) -> int:
        return 0 if self.example is None else math.prod(self.example)

    @property
    def is_typed(self) -> bool:
        """Its type and its rank are known."""
        return self.dtype != "unknown" and self.shape is not None

    @cached_property
    def nbytes(self) -> int:
        return self.elements * dtype_bytes(self.dtype)

    def to_dict(self) -> TensorDict:
        return {
            "id": self.id,
            "shape": None if self.shape is None else list(self.shape),
            "dtype": self.dtype,
            "example": None if self.example is None else list(self.example),
            "kind": self.kind,
            "bytes": None if self.example is None else self.nbytes,
        }

    @classmethod
    def from_dict(cls, data: TensorDict) -> "Tensor":
        shape = None if data["shape"] is None else tuple(data["shape"])
        example = None if data["example"] is None else tuple(data["example"])
        return cls(data["id"], shape, data["dtype"], example, data["kind"])


@dataclass(frozen=True)
class Weight:
    """Stored values that a node reads. Nodes that name the same id are tied."""

    id: str
    count: int
    nbytes: int


@dataclass(frozen=True)
class Node:
    """One call of a layer, one operator, or one model input."""

    id: str
    op: str
    reads: tuple[str, ...]
    outputs: tuple[Tensor, ...]
    weights: tuple[Weight, ...] = ()
    flops: int = 0
    group: str = ""
    attrs: Attributes = field(default_factory=dict)

    @cached_property
    def is_input(self) -> bool:
        return self.op == INPUT_OP and not self.reads

    @property
    def channels_first(self) -> bool | None:
        """None where the node does not say."""
        stated = self.attrs.get("data_format")
        return None if stated is None else stated == "channels_first"

    @property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.weights)

    @property
    def output_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.outputs)

    @property
    def params(self) -> int:
        return sum(weight.count for weight in self.weights)


@dataclass(frozen=True)
class Port:
    """A model input or output: the name users know it by, and its tensor."""

    name: str
    tensor: str


@dataclass(frozen=True)
class State:
    """The tensor `output` is the next call's `input`. A cache grows along `axis`."""

    input: str
    output: str
    axis: int | None = None


@dataclass(frozen=True)
class Marker:
    """An edge that the model's author marked as a split.

    It is `bypassed` where the sink also reads the source without a marker.
    """

    name: str
    source: str
    sink: str
    bypassed: bool = False


@dataclass(frozen=True)
class Blocker:
    """Why a model can be shown but not run."""

    code: str
    detail: str
    nodes: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.detail} (At {name_some(self.nodes, 3)}.)" if self.nodes else self.detail


@dataclass(frozen=True)
class Graph:
    """`nodes` are in topological order. FLOPs and bytes are for the tensors' example shapes.

    `batch_axes` gives each input tensor's batch axis, or None if it has none, and `dimensions` the
    names of its open axes. `guessed` names the inputs whose example has a length that nobody gave.
    Both ends of each `state` are among the inputs and outputs too.
    """

    name: str
    format: str
    nodes: tuple[Node, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    markers: tuple[Marker, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    repairs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    signatures: tuple[str, ...] = ()
    batch_axes: dict[str, int | None] = field(default_factory=dict)
    guessed: tuple[str, ...] = ()
    dimensions: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    processing: Processing = field(default_factory=Processing)
    samples: SampleFacts | None = None
    state: tuple[State, ...] = ()

    @property
    def traits(self) -> Traits:
        return TRAITS[self.format]

    @cached_property
    def by_id(self) -> dict[str, Node]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.id: tensor for node in self.nodes for tensor in node.outputs}

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {tensor.id: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {tensor: [] for tensor in self.tensors}
        for node in self.nodes:
            for tensor in node.reads:
                found[tensor].append(node)
        return found

    @cached_property
    def operations(self) -> tuple[Node, ...]:
        """The nodes that compute, which are all but the inputs."""
        return tuple(node for node in self.nodes if not node.is_input)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self)

    @cached_property
    def insides(self) -> Insides:
        return Insides(self)

    @cached_property
    def lifetimes(self) -> Lifetimes:
        return Lifetimes(self)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self)

    @cached_property
    def receptive_fields(self) -> ReceptiveFields:
        return ReceptiveFields(self)

    @cached_property
    def state_tensors(self) -> set[str]:
        return {key for state in self.state for key in (state.input, state.output)}

    @cached_property
    def output_tensors(self) -> set[str]:
        return {port.tensor for port in self.outputs}

    @cached_property
    def value_tensors(self) -> frozenset[str]:
        return value_tensors(self)

    @cached_property
    def state_groups(self) -> list[list[str]]:
        return state_groups(self)

    @cached_property
    def decoder(self) -> Decoder | None:
        """None unless it is a language model that can generate."""
        if self.shapes_needed or all(state.axis is None for state in self.state):
            return None
        found = find_decoder(self.inputs, self.outputs, self.tensors, self.state_tensors)
        return found if found and len(self.tensors[found.logits].example or ()) == 3 else None

    @cached_property
    def steps(self) -> Steps:
        """Of a graph that has a `decoder`."""
        return Steps(self)

    @cached_property
    def digest(self) -> str:
        """The same for two graphs that differ only in the values of their weights."""
        shapes = [
            (node.op, node.reads, node.outputs, node.flops, node.params) for node in self.nodes
        ]
        return hashlib.sha256(repr((self.format, shapes)).encode()).hexdigest()

    @property
    def params(self) -> int:
        return sum({w.id: w.count for node in self.nodes for w in node.weights}.values())

    @property
    def flops(self) -> int:
        return sum(node.flops for node in self.nodes)

    @property
    def shapes_needed(self) -> list[str]:
        """Inputs whose size the user must give before anything can be run or estimated."""
        return [port.name for port in self.inputs if self.tensors[port.tensor].example is None]

    @property
    def fixed_batch(self) -> int | None:
        """The batch size that the model insists on, or None where it takes any."""
        if any(self.batch_axis(port) is not None for port in self.inputs):
            return None
        shapes = [self.tensors[port.tensor].shape for port in self.inputs]
        leading = {shape[0] for shape in shapes if shape and len(shape) > 1}
        return (leading.pop() or 1) if len(leading) == 1 else 1

    @property
    def dims(self) -> dict[str, int | None]:
        """The size that figures take for each named dimension but the batch."""
        sizes: dict[str, int | None] = {}
        for port in self.inputs:
            example = self.tensors[port.tensor].example
            for axis, name in enumerate(self.dimensions.get(port.tensor, ())):
                if name and axis != self.batch_axis(port) and sizes.get(name) is None:
                    sizes[name] = example[axis] if example else None
        return sizes

    @property
    def sample_kind(self) -> SampleKind:
        """What its sizes rest on, and what it is timed with."""
        return "real" if self.samples and self.samples["fit"] else "generated"

    def batch_axis(self, port: Port) -> int | None:
        return self.batch_axes.get(port.tensor, leading_batch_axis(self.tensors[port.tensor].shape))

    def parents(self, node: Node) -> list[str]:
        return list(dict.fromkeys(self.producers[tensor].id for tensor in node.reads))

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Ids, by the names that renamed nodes have in the file."""
        return {n.attrs[EXPORTED_AS]: n.id for n in self.nodes if EXPORTED_AS in n.attrs}

    def node(self, node_id: str) -> Node:
        node_id = self.aliases.get(node_id, node_id)
        if node_id not in self.by_id:
            raise self.unknown_node(node_id)
        return self.by_id[node_id]

    def unknown_node(self, node_id: str) -> StagecutError:
        return StagecutError(
            "unknown_node",
            f"The model has no node '{node_id}'.{suggest(node_id, self.by_id)} "
            "Inspect the model to list its nodes.",
        )

    def require_runnable(self) -> None:
        if self.blockers:
            first = self.blockers[0]
            raise StagecutError(
                first.code,
                " ".join(map(str, self.blockers[:3])),
                {"nodes": [node for blocker in self.blockers for node in blocker.nodes]},
            )

    def to_dict(self) -> GraphDict:
        def port(item: Port) -> PortDict:
            return {"name": item.name, **self.tensors[item.tensor].to_dict()}

        def fed(item: Port) -> InputDict:
            names = list(self.dimensions.get(item.tensor, ()))
            return {**port(item), "batch_axis": self.batch_axis(item), "dimensions": names}

        return {
            "version": GRAPH_VERSION,
            "name": self.name,
            "format": self.format,
            "params": self.params,
            "flops": self.flops,
            "inputs": [fed(item) for item in self.inputs],
            "outputs": [port(item) for item in self.outputs],
            "runnable": not self.blockers,
            "blockers": [
                {"code": b.code, "detail": b.detail, "nodes": list(b.nodes)} for b in self.blockers
            ],
            "repairs": list(self.repairs),
            "notes": list(self.notes),
            "shapes_needed": self.shapes_needed,
            "shapes_guessed": list(self.guessed),
            "dims": self.dims,
            "processing": self.processing,
            "samples": self.samples,
            "state": [{"input": s.input, "output": s.output, "axis": s.axis} for s in self.state],
            "state_groups": self.state_groups,
            "generates": self.decoder is not None,
            "signatures": list(self.signatures),
            "markers": [
                {"name": m.name, "source": m.source, "sink": m.sink, "bypassed": m.bypassed}
                for m in self.markers
            ],
            "nodes": [self._node_to_dict(node) for node in self.nodes],
        }

    def _node_to_dict(self, node: Node) -> NodeDict:
        return {
            "id": node.id,
            "op": node.op,
            "group": node.group,
            "inputs": self.parents(node),
            "reads": list(node.reads),
            "outputs": [tensor.to_dict() for tensor in node.outputs],
            "params": node.params,
            "weights": [{"id": w.id, "count": w.count, "nbytes": w.nbytes} for w in node.weights],
            "flops": node.flops,
            "attrs": node.attrs,
            "receptive_field": self.receptive_fields.of_node(node.id),
        }

    @classmethod
    def from_dict(cls, data: GraphDict) -> "Graph":
        remedy = "Upgrade Stagecut, or import the model again"
        require_version("model's graph", data.get("version"), GRAPH_VERSION, remedy)
        return cls(
            name=data["name"],
            format=data["format"],
            nodes=tuple(
                Node(
                    node["id"],
                    node["op"],
                    tuple(node["reads"]),
                    tuple(map(Tensor.from_dict, node["outputs"])),
                    tuple(Weight(**weight) for weight in node["weights"]),
                    node["flops"],
                    node["group"],
                    node["attrs"],
                )
                for node in data["nodes"]
            ),
            inputs=tuple(Port(port["name"], port["id"]) for port in data["inputs"]),
            outputs=tuple(Port(port["name"], port["id"]) for port in data["outputs"]),
            markers=tuple(Marker(**marker) for marker in data["markers"]),
            blockers=tuple(
                Blocker(b["code"], b["detail"], tuple(b["nodes"])) for b in data["blockers"]
            ),
            repairs=tuple(data["repairs"]),
            notes=tuple(data["notes"]),
            signatures=tuple(data["signatures"]),
            batch_axes={p["id"]: p["batch_axis"] for p in data["inputs"] if "batch_axis" in p},
            guessed=tuple(data.get("shapes_guessed", ())),
            dimensions={p["id"]: tuple(p.get("dimensions", ())) for p in data["inputs"]},
            processing=data.get("processing", {}),
            samples=data.get("samples"),
            state=tuple(State(**state) for state in data.get("state", ())),
        )
