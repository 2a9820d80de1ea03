"""From a path to an open model. This runs in child processes."""

from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from partitioner import formats
from partitioner.errors import StagecutError
from partitioner.formats import graphs, sidecars
from partitioner.formats.base import Found, OpenModel, Source
from partitioner.formats.checkpoints import CHECKPOINT
from partitioner.formats.detect import locate
from partitioner.formats.gpu import hide_gpus
from partitioner.graph.state import with_state
from partitioner.graph.state_notes import state_notes
from partitioner.graph.stored import GraphDict
from partitioner.progress import Progress


class Reading(TypedDict):
    graph: GraphDict
    tokenizer: str | None
    notes: list[str]


def open_model(source: Source) -> OpenModel:
    return _open(source, _present(source))


def _present(source: Source) -> Found:
    found = source.found
    # A copy of a model may outlive what was unpacked for it, and its file may have been saved anew.
    # A conversion is a copy of its own, which stays as it was.
    if not (found and found.path.exists() and (found.converted or source.stamp() == found.stamp)):
        found = locate(source)
    if found.format == CHECKPOINT:
        detail = f"What '{source.name}' was converted to is gone. Load the model again."
        raise StagecutError("file_not_found", detail)
    return graphs.with_graph(found, source.signature)


def _open(source: Source, found: Found) -> OpenModel:
    # The reference is the CPU's, and where Keras sees a GPU it traces recurrent layers into cuDNN
    # ops that no converter takes.
    hide_gpus()
    model = formats.get(found.format).open(replace(source, path=found.path, weights=found.weights))
    if source.state:
        model.graph = with_state(model.graph, source.state)
    return model


def unpack_model(
    _: Progress, source: Source, folder: Path
) -> tuple[str, str, str, str | None, list[str], tuple[str, ...]]:
    """The fields of its `Found`, as text."""
    found = locate(source, folder)
    folders, weights = list(map(str, found.folders)), str(found.weights or "")
    return found.format, str(found.path), weights, found.note, folders, found.graphs


def read_graph(progress: Progress, source: Source) -> Reading:
    progress.update(0.1, f"Reading {source.name}")
    found = _present(source)
    model = _open(source, found)
    described = sidecars.describe(found, model)
    graph = replace(model.graph, processing=described.processing)
    notes = [*described.notes, *state_notes(graph)]
    return {"graph": graph.to_dict(), "tokenizer": described.tokenizer, "notes": notes}
