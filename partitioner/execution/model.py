"""A model that has been read: where it lives, and its graph."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner import limits
from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.files import paths_among
from partitioner.formats import zoo
from partitioner.formats.base import Source
from partitioner.formats.detect import require_kind
from partitioner.formats.opening import read_graph
from partitioner.formats.parts import model_files
from partitioner.graph.graph import Graph
from partitioner.graph.indivisible import indivisible_note
from partitioner.progress import Progress

if TYPE_CHECKING:
    from partitioner.formats.zoo import building
else:
    building = Deferred("partitioner.formats.zoo.building")


@dataclass(frozen=True, eq=False)
class Model:
    source: Source
    graph: Graph

    @property
    def files(self) -> list[Path]:
        return _files(self.source)

    def __repr__(self) -> str:
        graph = self.graph
        return f"<Model {graph.name!r}: {len(graph.nodes)} nodes, {graph.params:,} parameters>"


def read(source: Source, progress: Progress) -> Model:
    """Read the graph in a child process that has limits on its memory and time."""
    if source.path.is_file():
        require_kind(source.path, source.name)
    size = sum(path.stat().st_size for path in _files(source))
    try:
        described = call(
            progress,
            f"Reading '{source.name}'",
            Task(read_graph, source),
            memory_bytes=limits.IMPORT_BASE_MEMORY_BYTES
            + limits.IMPORT_MEMORY_PER_FILE_BYTE * size,
            seconds=limits.IMPORT_SECONDS,
        )
    except StagecutError as error:
        if error.code not in ("process_failed", "process_died"):
            raise
        detail = f"{error.detail} The file may be corrupt: download or save it again."
        raise StagecutError("corrupt_file", detail, error.data) from None
    graph = Graph.from_dict(described)
    if note := indivisible_note(graph):
        progress.notice(note)
        graph = replace(graph, notes=(*graph.notes, note))
    return Model(source, graph)


def _files(source: Source) -> list[Path]:
    parts = [
        file for path in paths_among([source.path, source.weights]) for file in model_files(path)
    ]
    return [*parts, *filter(Path.is_file, paths_among(source.modules))]


def build_zoo_model(name: str, path: Path, weights: str | None, progress: Progress) -> None:
    """Write it as a .keras file."""
    task = Task(building.save_model, zoo.get(name, weights), path, weights)
    call(progress, f"Building '{name}'", task.using(TENSORFLOW))
