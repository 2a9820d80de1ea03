"""From a path to an open model. This runs in child processes."""

import pkgutil
from dataclasses import replace

from partitioner import formats
from partitioner.formats.base import OpenModel, Source
from partitioner.formats.detect import kind_of, locate
from partitioner.formats.gpu import hide_gpus
from partitioner.graph.stored import GraphDict
from partitioner.progress import Progress


def open_model(source: Source) -> OpenModel:
    # The reference is the CPU's, and where Keras sees a GPU it traces recurrent layers into cuDNN
    # ops that no converter takes.
    hide_gpus()
    found = locate(source.path, source.name)
    located = replace(source, path=found.path, weights=source.weights or found.weights)
    model: OpenModel = pkgutil.resolve_name(formats.get(found.format).reader)(located)
    return model


def read_graph(progress: Progress, source: Source) -> GraphDict:
    progress.update(0.1, f"Reading {source.name}")
    graph = open_model(source).graph
    return replace(graph, notes=(*graph.notes, *_weights_notes(source, graph.format))).to_dict()


def _weights_notes(source: Source, format_name: str) -> list[str]:
    """With two sets of weights, say which one runs."""
    is_architecture = source.path.is_file() and kind_of(source.path) == "json"
    if source.weights is None or is_architecture:
        return []
    if format_name == "keras":
        return ["The weights are those of the separate weights file, and not the model's own."]
    return ["The separate weights file is not used, since only Keras models take one."]
