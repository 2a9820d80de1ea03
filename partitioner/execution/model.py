"""A model that has been read: where it lives, and its graph."""

import contextlib
import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from partitioner import formats, limits
from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.execution import caches
from partitioner.execution.bundle.decoding.passage import Passage
from partitioner.execution.conversion import convert, kept
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, R, Task
from partitioner.execution.reuse import digests, store, upkeep
from partitioner.execution.reuse.makers import code_digest, imported_files
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.reuse.upkeep import GRAPH, ZOO
from partitioner.files import paths_among
from partitioner.formats import graphs, sidecars, zoo
from partitioner.formats.base import Found, Source
from partitioner.formats.checkpoints import CHECKPOINT
from partitioner.formats.detect import ZIP, locate, require_kind
from partitioner.formats.opening import Reading, read_graph, unpack_model
from partitioner.formats.parts import model_files
from partitioner.formats.zoo.trained import SHIPPED
from partitioner.graph.block_figures import BlockFigures, block_figures
from partitioner.graph.graph import Graph
from partitioner.graph.indivisible import indivisible_note
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds

if TYPE_CHECKING:
    from partitioner.formats.zoo import building
else:
    building = Deferred("partitioner.formats.zoo.building")


@dataclass(frozen=True)
class SampleSet:
    """A batch of real inputs, and the arrays, text or data set that it was read from.

    A language model's text is a `passage`, and its `feeds` are a prompt from the start of that.
    """

    feeds: Feeds
    origin: Any
    passage: Passage | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """`tokenizer` is the text of a tokenizer.json, which is too large to be part of the graph."""

    source: Source
    graph: Graph
    tokenizer: str | None = None
    samples: SampleSet | None = None

    @property
    def files(self) -> list[Path]:
        found = self.source.found
        converted = model_files(found.folders[-1]) if found and found.converted else []
        return [*_files(self.source), *converted]

    def blocks(self) -> list[BlockFigures]:
        """Its blocks in order, each before those within it. A cut may name any but the last."""
        return block_figures(self.graph)

    def __repr__(self) -> str:
        graph = self.graph
        return f"<Model {graph.name!r}: {len(graph.nodes)} nodes, {graph.params:,} parameters>"


def read(source: Source, progress: Progress) -> Model:
    with progress.span(0, 0.8):
        source = unpacked(source, progress)
    assert source.found is not None
    with progress.span(0.8 if source.found.converted else 0, 1):
        reading = _reading(source, source.found, progress)
    graph = Graph.from_dict(reading["graph"])
    if warning := indivisible_note(graph):
        progress.notice(warning)
    if choice := graphs.choice_note(source.found, source.signature):
        progress.notice(choice)
    notes = filter(None, (*source.notes, source.found.note, choice, warning, *reading["notes"]))
    return Model(source, replace(graph, notes=(*graph.notes, *notes)), reading["tokenizer"])


def _reading(source: Source, found: Found, progress: Progress) -> Reading:
    limits.check_model_size(source.name, _size(source))
    beside = sidecars.described_by(found)
    signatures = list(map(digests.signature, beside.values()))
    key = source.name, {name: digests.identity(path, progress) for name, path in beside.items()}
    with Shelf(source, progress) as shelf:
        if entry := shelf.find(GRAPH, key):
            progress.update(1, f"From the cache: the graph of {source.name}")
            return cast(Reading, entry.facts)
        task = Task(_read, source).using(*formats.get(found.format).frameworks)
        reading, imported = _with_limits(task, source, progress)
        if signatures == list(map(digests.signature, beside.values())):
            shelf.keep(GRAPH, key, reading, {}, imported)
    return reading


def _read(progress: Progress, source: Source) -> tuple[Reading, list[str]]:
    return read_graph(progress, source), imported_files(source.modules)


def read_again(model: Model, source: Source, progress: Progress) -> Model:
    """With other sizes or samples. It keeps its processing, and forgets its own samples."""
    graph = replace(read(source, progress).graph, processing=model.graph.processing)
    return Model(source, graph, model.tokenizer)


def unpacked(source: Source, progress: Progress, within: Path | None = None) -> Source:
    """The source with its `found`. What is unpacked stays for as long as anything holds that.

    A checkpoint is converted: `within` that folder, or else in the user's cache.
    """
    if source.found:
        return source
    is_plain = source.path.is_file() and require_kind(source.path, source.name) != ZIP
    stamp = source.stamp()
    if is_plain and source.weights is None:
        # Its first bytes say it all.
        return replace(source, found=replace(locate(source), stamp=stamp))
    folder = Path(tempfile.mkdtemp(prefix="stagecut-", dir=within))
    held = contextlib.ExitStack()
    held.callback(shutil.rmtree, folder, ignore_errors=True)
    try:
        found = _unpack(source, progress, folder)
        if found.format == CHECKPOINT:
            cached = None if within else held.enter_context(kept(found.path, source.name, progress))
            converted = cached or convert(found.path, source.name, progress, folder / "converted")
            found = replace(locate(Source(converted, source.name)), converted=True)
        found = replace(graphs.with_graph(found, source.signature), stamp=stamp)
    except BaseException:
        held.close()
        raise
    weakref.finalize(found, held.close)
    return replace(source, found=found)


def _unpack(source: Source, progress: Progress, folder: Path) -> Found:
    task = Task(unpack_model, source, folder)
    format_name, path, weights, note, folders, names = _with_limits(task, source, progress)
    found = Found(format_name, Path(path), Path(weights) if weights else None, note)
    return replace(found, folders=tuple(map(Path, folders)), graphs=tuple(names))


def _with_limits(task: Task[R], source: Source, progress: Progress) -> R:
    """Run it in a child process that has limits on its memory and time."""
    size = _size(source)
    limits.check_model_size(source.name, size)
    memory = limits.IMPORT_BASE_MEMORY_BYTES + limits.IMPORT_MEMORY_PER_FILE_BYTE * size
    label = f"Reading '{source.name}'"
    try:
        return call(progress, label, task, memory_bytes=memory, seconds=limits.IMPORT_SECONDS)
    except StagecutError as error:
        if error.code not in ("process_failed", "process_died"):
            raise
        detail = f"{error.detail} The file may be corrupt: download or save it again."
        raise StagecutError("corrupt_file", detail, error.data) from None


def _size(source: Source) -> int:
    return sum(path.stat().st_size for path in _files(source))


def _files(source: Source) -> list[Path]:
    parts = [
        file for path in paths_among([source.path, source.weights]) for file in model_files(path)
    ]
    return [*parts, *filter(Path.is_file, paths_among(source.modules))]


def build_zoo_model(name: str, path: Path, weights: str | None, progress: Progress) -> None:
    """Write it as a .keras file."""
    zoo.require(name, weights)
    if name in SHIPPED:
        shutil.copyfile(SHIPPED[name].file, path)
        return
    entry, files = zoo.MODELS[name], {"model.keras": path}
    key = digests.of_value((name, weights, code_digest()))
    place = upkeep.folder_of(None) / ZOO / f"{ZOO}-{key}"
    # Built again, its file would differ in dates and ids, and so be another model to the cache.
    if caches.most_bytes() and (built := store.find(place)) and built.take(files, False, progress):
        return
    task = Task(building.save_model, entry, path, weights)
    if call(progress, f"Building '{name}'", task.using(TENSORFLOW)):
        store.keep(place, None, files)
        upkeep.trim()
