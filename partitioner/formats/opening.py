"""From a path to an open model. This runs in child processes."""

from dataclasses import replace
from pathlib import Path

from partitioner import formats
from partitioner.formats.base import OpenModel, Source
from partitioner.formats.detect import locate
from partitioner.formats.gpu import hide_gpus
from partitioner.graph.stored import GraphDict
from partitioner.progress import Progress


def open_model(source: Source) -> OpenModel:
    # The reference is the CPU's, and where Keras sees a GPU it traces recurrent layers into cuDNN
    # ops that no converter takes.
    hide_gpus()
    found = source.found
    # A copy of a model may outlive what was unpacked for it, and its file may have been saved anew.
    if found is None or not found.path.exists() or source.stamp() != found.stamp:
        found = locate(source)
    return formats.get(found.format).open(replace(source, path=found.path, weights=found.weights))


def unpack_model(_: Progress, source: Source, folder: Path) -> tuple[str, str, str, str | None]:
    """The fields of its `Found`, as text."""
    found = locate(source, folder)
    return found.format, str(found.path), str(found.weights or ""), found.note


def read_graph(progress: Progress, source: Source) -> GraphDict:
    progress.update(0.1, f"Reading {source.name}")
    return open_model(source).graph.to_dict()
