"""A graph as JSON: what an import stores, and what the API and `inspect --json` give."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from partitioner.graph.processing import Processing

SampleKind = Literal["real", "generated"]
TensorKind = Literal["value", "mask", "control"]
NodeKind = Literal[
    "input",
    "convolution",
    "matrix",
    "attention",
    "normalisation",
    "activation",
    "pooling",
    "embedding",
    "recurrent",
    "arithmetic",
    "layout",
    "shape",
    "other",
]
# A layer's or operator's settings, under the names that its format gives them.
Attributes = dict[str, Any]
# The attribute of a node whose module is not in its name, but in its exporter's notes.
MODULE = "module"


class TensorDict(TypedDict):
    id: str
    shape: list[int | None] | None
    dtype: str
    example: list[int] | None
    kind: TensorKind
    bytes: int | None


class PortDict(TensorDict):
    name: str


class InputDict(PortDict):
    batch_axis: NotRequired[int | None]
    dimensions: NotRequired[list[str | None]]


class InputSize(TypedDict):
    """The bytes of a sample, or of a language model's token, in the form that a user would send."""

    form: str
    bytes: float


class SampleFacts(TypedDict):
    """A model's own samples. They `fit` unless it was given other sizes than theirs.

    A language model's text has `tokens`, as far as they are used. It only verifies.
    """

    name: str
    count: int
    labelled: bool
    fit: bool
    digest: str
    tokens: NotRequired[int]
    compressed: NotRequired[InputSize]


class WeightDict(TypedDict):
    id: str
    count: int
    nbytes: int


class ReceptiveField(TypedDict):
    """Each list holds height and width."""

    size: list[int]
    stride: list[int]
    padding: list[int | None]
    whole_input: bool
    conflict: str | None


class NodeDict(TypedDict):
    """`inputs` are the ids of nodes, and `reads` those of tensors."""

    id: str
    op: str
    group: str
    inputs: list[str]
    reads: list[str]
    outputs: list[TensorDict]
    params: int
    weights: list[WeightDict]
    flops: int
    attrs: Attributes
    receptive_field: ReceptiveField | None


class BlockerDict(TypedDict):
    code: str
    detail: str
    nodes: list[str]


class MarkerDict(TypedDict):
    name: str
    source: str
    sink: str
    bypassed: NotRequired[bool]


class StateDict(TypedDict):
    """Two tensors' ids, and the axis along which they grow, if they do."""

    input: str
    output: str
    axis: int | None


class GraphDict(TypedDict):
    """`state_groups` are the nodes that no cut parts. A language model `generates`."""

    version: int
    name: str
    format: str
    params: int
    flops: int
    inputs: list[InputDict]
    outputs: list[PortDict]
    runnable: bool
    blockers: list[BlockerDict]
    repairs: list[str]
    notes: list[str]
    shapes_needed: list[str]
    shapes_guessed: NotRequired[list[str]]
    dims: NotRequired[dict[str, int | None]]
    processing: NotRequired[Processing]
    samples: NotRequired[SampleFacts | None]
    state: NotRequired[list[StateDict]]
    state_groups: NotRequired[list[list[str]]]
    generates: NotRequired[bool]
    signatures: list[str]
    markers: list[MarkerDict]
    nodes: list[NodeDict]


class BlockDict(TypedDict):
    """It holds the outline's `order` from `start` to before `end`, and `parent` is an index of its
    `blocks`. Neighbours that repeat one structure share a `series`."""

    name: str
    label: str
    start: int
    end: int
    parent: int | None
    series: str | None


class OutlineDict(TypedDict):
    """`order` holds indexes of the graph's nodes, and `kinds` follows those nodes. `dimensions`
    names the axes of each tensor that has any name."""

    order: list[int]
    kinds: list[NodeKind]
    blocks: list[BlockDict]
    dimensions: dict[str, list[str | None]]


class ReadFacts(TypedDict):
    """What lists show of a model that has been read."""

    format: str
    nodes: int
    params: int
    flops: int
    runnable: bool
    shapes_needed: list[str]
    states: NotRequired[int]
    generates: NotRequired[bool]


class UnreadFacts(TypedDict):
    """`files_needed` says which file of the model is missing."""

    files_needed: NotRequired[str]
    shapes_needed: NotRequired[list[str]]


ModelFacts = ReadFacts | UnreadFacts


class ImportResult(ReadFacts):
    model: int
    repairs: list[str]
