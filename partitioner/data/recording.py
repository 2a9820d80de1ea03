"""What a training run learns of how its model is fed, and of what it answers."""

from partitioner.data.binding import Binding, Feed
from partitioner.data.classes import model_numbers
from partitioner.data.table import Table
from partitioner.graph.fitting import FedPort, class_count, describe_inputs, misfit
from partitioner.graph.graph import Graph
from partitioner.graph.processing import PictureSettings, Processing, with_picture
from partitioner.runtime.layout import picture_layout


def processing_after(graph: Graph, table: Table, binding: Binding) -> Processing:
    """The model's own, with what this data and these options change."""
    processing = graph.processing.copy()
    for position, port in enumerate(describe_inputs(graph)):
        settings = _picture(port, binding.training.inputs[port["id"]])
        changed = with_picture(processing, position, settings)
        if settings and not misfit(graph, changed):
            processing = changed
    if table.kind == "csv" and table.contents:
        processing.pop("columns", None)
        processing.pop("label_column", None)
        columns = table.contents["columns"]
        are_named = not all(name.isdecimal() for name in columns)
        if are_named and not misfit(graph, {"columns": columns}):
            processing["columns"] = columns
            if label_column := table.contents["label_column"]:
                processing["label_column"] = label_column
    is_trained = graph.outputs[0].name in binding.training.labels
    if is_trained and table.classes and not model_numbers(table, graph):
        processing.pop("classes", None)
        count = class_count(graph) or len(table.classes)
        if count >= len(table.classes):
            # Those that the data does not reach no longer mean what they did.
            processing["classes"] = [*table.classes, *map(str, range(len(table.classes), count))]
    return processing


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
