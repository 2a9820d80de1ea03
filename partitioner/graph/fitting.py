"""A model's inputs and outputs together with its processing, and whether the two agree."""

import math
from collections.abc import Sequence
from typing import Literal, NotRequired, cast

from partitioner.graph.examples import show_shape
from partitioner.graph.graph import Graph, Node, Port
from partitioner.graph.naming import plain_op
from partitioner.graph.processing import PictureSettings, Processing, picture_settings
from partitioner.graph.stored import PortDict
from partitioner.runtime.layout import picture_layout
from partitioner.wording import plural

_SCALES_PIXELS = ("Rescaling", "Normalization")
_KEEPS_VALUES = (
    *("reshape", "squeeze", "flatten", "identity", "cast", "dropout", "expanddims", "unsqueeze"),
    *("quantize", "dequantize", "quantizelinear", "dequantizelinear"),
)
_PROBABILITIES = ("softmax", "sigmoid", "logistic")


class FedPort(PortDict):
    """All that the runtime needs to feed an input or read an output.

    `quantisation` has a scale and a zero point.
    """

    signature_name: NotRequired[str]
    batch_axis: NotRequired[int | None]
    dimensions: NotRequired[list[str | None]]
    picture: NotRequired[PictureSettings]
    scales_itself: NotRequired[bool]
    columns: NotRequired[list[str]]
    label_column: NotRequired[str]
    quantisation: NotRequired[list[float]]
    classes: NotRequired[list[str]]
    scores: NotRequired[Literal["probabilities", "logits"]]


def describe_inputs(graph: Graph) -> list[FedPort]:
    ports = [_describe(graph, port) for port in graph.inputs]
    for position, (port, entry) in enumerate(zip(graph.inputs, ports, strict=True)):
        entry["batch_axis"] = graph.batch_axis(port)
        entry["dimensions"] = list(graph.dimensions.get(port.tensor, ()))
        if settings := picture_settings(graph.processing, position):
            entry["picture"] = settings
        if scales_itself(graph):
            entry["scales_itself"] = True
    first = _first(graph, graph.inputs)
    if ports and (columns := graph.processing.get("columns")):
        ports[first]["columns"] = columns
    if ports and (label_column := graph.processing.get("label_column")):
        ports[first]["label_column"] = label_column
    return ports


def describe_outputs(graph: Graph) -> list[FedPort]:
    ports = [_describe(graph, port) for port in graph.outputs]
    answer = ports[_first(graph, graph.outputs)]
    if classes := graph.processing.get("classes"):
        answer |= {"classes": classes, "scores": "logits"}
    if gives_probabilities(graph):
        answer["scores"] = "probabilities"
    return ports


def describe_answer(graph: Graph) -> FedPort:
    """The output that classes and labels go with."""
    return describe_outputs(graph)[_first(graph, graph.outputs)]


def _first(graph: Graph, ports: Sequence[Port]) -> int:
    """The place of the first that is no state."""
    return next((n for n, port in enumerate(ports) if port.tensor not in graph.state_tensors), 0)


def _answer(graph: Graph) -> Port:
    return graph.outputs[_first(graph, graph.outputs)]


def _describe(graph: Graph, port: Port) -> FedPort:
    entry = cast(FedPort, {"name": port.name, **graph.tensors[port.tensor].to_dict()})
    attrs = graph.producers[port.tensor].attrs
    if signature_name := attrs.get("signature_name"):
        entry["signature_name"] = signature_name
    if quantisation := attrs.get("port_quantisation", {}).get(port.tensor):
        entry["quantisation"] = quantisation
    return entry


def scales_itself(graph: Graph) -> bool:
    return any(node.op in _SCALES_PIXELS for node in graph.operations[:5])


def gives_probabilities(graph: Graph) -> bool:
    node: Node = graph.producers[_answer(graph).tensor]
    while plain_op(node.op) in _KEEPS_VALUES and node.reads:
        node = graph.producers[node.reads[0]]
    return plain_op(str(node.attrs.get("activation", node.op))) in _PROBABILITIES


def class_count(graph: Graph) -> int | None:
    """How many classes the first output could tell apart. A single value stands for two."""
    tensor = graph.tensors[_answer(graph).tensor]
    shape = tensor.example or tensor.shape or ()
    if len(shape) < 2 or None in shape[1:]:
        return shape[-1] if len(shape) > 1 else None
    return next((size for size in reversed(shape[1:]) if size != 1), 2)


def misfit(graph: Graph, processing: Processing) -> str | None:
    """A sentence on the first thing that cannot hold for this model."""
    count, classes = class_count(graph), processing.get("classes", ())
    if classes and count not in (None, len(classes)):
        found = f"{plural(len(classes), 'class name')} cannot go with"
        return f"{found} '{_answer(graph).name}', which has {count:,} classes."
    ports, first = describe_inputs(graph), _first(graph, graph.inputs)
    shape: Sequence[int | None] = (ports[first]["shape"] or [None, None])[1:] if ports else ()
    columns = processing.get("columns", ())
    if columns and None not in shape and len(columns) != (size := math.prod(filter(None, shape))):
        found = f"{plural(len(columns), 'column')} cannot feed"
        return f"{found} '{graph.inputs[first].name}', which takes {plural(size, 'value')}."
    if len(set(columns)) < len(columns):
        return "Two of the columns have the same name."
    for picture in processing.get("pictures", ()):
        if problem := _picture_misfit(ports[picture["input"] :], picture):
            return problem
    has_integers = any("int" in port["dtype"] for port in ports)
    takes_tokens = has_integers or any("vocabulary" in node.attrs for node in graph.nodes)
    if "tokenizer" in processing and not takes_tokens:
        return "The model has no input that takes tokens."
    return None


def _picture_misfit(ports: Sequence[FedPort], picture: PictureSettings) -> str | None:
    if not ports:
        return "It describes pictures for an input that the model does not have."
    name, shape, layout = ports[0]["name"], ports[0]["shape"], picture_layout(ports[0])
    if layout is None:
        if len(shape or ()) == 4 and not picture.get("bgr") and len(picture.get("std", "1")) == 1:
            return None  # arrays with any number of channels can still be scaled
        return f"'{name}' has the shape {show_shape(shape)}, which is not that of a picture."
    counts = {len(picture.get("mean", "1")), len(picture.get("std", "1"))}
    if counts - {1, layout.channels} or (picture.get("bgr") and layout.channels != 3):
        return f"The scaling is for colour, and '{name}' has {plural(layout.channels, 'channel')}."
    return None
