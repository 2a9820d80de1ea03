"""What a training run learns of how its model is fed, and of what it answers."""

import numpy as np

from partitioner.data.binding import Binding, Feed
from partitioner.data.classes import model_numbers
from partitioner.data.table import DataContents, StoredArray, Table
from partitioner.graph.fitting import (
    FedPort,
    class_count,
    describe_inputs,
    gives_probabilities,
    misfit,
)
from partitioner.graph.graph import Graph
from partitioner.graph.processing import PictureSettings, Processing, with_picture, without_scaling
from partitioner.runtime.layout import picture_layout
from partitioner.runtime.scaling import Scaling
from partitioner.wording import figure, name_some

# As a share of the range of scaled pixels.
_SLACK = 0.1


def processing_after(
    graph: Graph, table: Table, binding: Binding, from_logits: bool
) -> tuple[Processing, list[str]]:
    """The model's own, with what this data and these options change, and notes on that."""
    processing, notes = graph.processing.copy(), list[str]()
    for position, port in enumerate(describe_inputs(graph)):
        feed = binding.training.inputs[port["id"]]
        settings = _picture(port, feed)
        changed = with_picture(processing, position, settings)
        if settings and not misfit(graph, changed):
            processing = changed
        array = next(array for array in table.arrays if array.file == feed.file)
        if not settings and table.kind != "synthetic" and _contradicts(array, port):
            processing = without_scaling(processing, position)
            notes.append(
                f"'{array.name}' runs from {figure(array.low)} to {figure(array.high)}, which "
                f"pixels that are {Scaling.recorded(port)} do not. The trained model forgets that "
                "scaling: say how the data was scaled, with `pixels`."
            )
    if table.kind == "csv" and table.contents:
        processing = _with_columns(processing, graph, table.contents)
    is_trained = graph.outputs[0].name in binding.training.labels
    if is_trained and not table.classes and (kept := processing.get("classes")):
        notes.append(f"The data names no classes, so the model keeps {name_some(kept, 3)}.")
    elif is_trained and table.classes and not model_numbers(table, graph):
        processing.pop("classes", None)
        count = class_count(graph) or len(table.classes)
        # One value that is neither a probability nor a logit has no known threshold.
        is_single = graph.tensors[graph.outputs[0].tensor].elements == (graph.fixed_batch or 1)
        is_readable = not is_single or from_logits or gives_probabilities(graph)
        if is_readable and count >= len(table.classes):
            # Those that the data does not reach no longer mean what they did.
            processing["classes"] = [*table.classes, *map(str, range(len(table.classes), count))]
    return processing, notes


def _with_columns(processing: Processing, graph: Graph, contents: DataContents) -> Processing:
    changed, columns = processing.copy(), contents["columns"]
    changed.pop("columns", None)
    changed.pop("label_column", None)
    if not all(name.isdecimal() for name in columns) and not misfit(graph, {"columns": columns}):
        changed["columns"] = columns
        if contents["label_column"]:
            changed["label_column"] = contents["label_column"]
    return changed


def _contradicts(array: StoredArray, port: FedPort) -> bool:
    """Whether these values cannot be pictures in the scaling that the model remembers."""
    scaling = Scaling.recorded(port)
    if scaling is None or "float" not in port["dtype"]:
        return False
    ends = (np.array([[0], [255]]) - scaling.mean) / scaling.std
    low, high = float(ends.min()), float(ends.max())
    slack = _SLACK * (high - low)
    is_outside = not array.lies_in(low - slack, high + slack)
    return is_outside or array.high - array.low < slack or array.low >= 0 > low + slack


def _picture(port: FedPort, feed: Feed) -> PictureSettings:
    if (scaling := feed.scaling) is None:
        return {}
    settings: PictureSettings = {"mean": list(scaling.mean), "std": list(scaling.std)}
    if scaling.bgr:
        settings["bgr"] = True
    if scaling.standardise:
        settings["standardise"] = True
    if picture_layout(port):
        is_first = len(feed.shape) == 3 and feed.shape[2] not in (1, 3, 4)
        settings["size"] = list(feed.crop or (feed.shape[1:] if is_first else feed.shape[:2]))
    if feed.crop:
        settings |= {"resize": "stretch", "crop_share": feed.crop[0] / feed.shape[0]}
    return settings
