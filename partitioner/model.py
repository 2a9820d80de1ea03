"""A model that has been read: where it lives, and its graph."""

import os
import shutil
import sys
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from partitioner import limits, zoo
from partitioner.bundle.samples import Samples, read_arrays
from partitioner.errors import StagecutError
from partitioner.files import paths_among, refuse_overwrite
from partitioner.formats.base import Source
from partitioner.formats.detect import require_kind
from partitioner.formats.parts import model_files
from partitioner.graph.graph import Graph
from partitioner.graph.indivisible import indivisible_note
from partitioner.processes.children import call
from partitioner.progress import Progress
from partitioner.wording import name_some

PathLike = str | os.PathLike[str]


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


def load(
    model: PathLike | Any,
    *,
    weights: PathLike | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    signature: str | None = None,
    outputs: Sequence[str] = (),
    modules: Sequence[str] = (),
    inputs: Samples | None = None,
    progress: Progress | None = None,
) -> Model:
    """Read a model file or folder, `zoo:NAME`, or a `keras.Model`.

    `weights` goes with an architecture JSON, or is "imagenet" for a zoo model. `signature` chooses
    within a SavedModel or TFLite file, and `outputs` within a frozen graph. `modules` names Python
    modules or .py files that define custom layers; they are imported, so they must be trusted.
    `inputs` are sample arrays, which give the shapes and types that the file leaves open.
    """
    if isinstance(model, Model):
        return model
    progress = progress or Progress()
    shapes = {name: tuple(map(int, shape)) for name, shape in (input_shapes or {}).items()}
    samples = None if inputs is None else read_arrays(inputs)
    source = Source(Path(), "", None, shapes, signature, tuple(outputs), tuple(modules), samples)
    if isinstance(model, str | os.PathLike) and not str(model).startswith(zoo.PREFIX):
        path = _existing(model)
        weights_path = _existing(weights) if weights else None
        return read(replace(source, path=path, name=path.name, weights=weights_path), progress)
    folder = Path(tempfile.mkdtemp(prefix="stagecut-"))
    source = replace(source, path=folder / "model.keras")
    try:
        if isinstance(model, str):
            source = replace(source, name=model.removeprefix(zoo.PREFIX))
            zoo.build(source.name, source.path, str(weights) if weights else None, progress)
        else:
            source = _save_keras_model(model, source)
        loaded = read(source, progress)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(loaded, shutil.rmtree, folder, ignore_errors=True)
    return loaded


def read(source: Source, progress: Progress) -> Model:
    """Read the graph in a child process that has limits on its memory and time."""
    if source.path.is_file():
        require_kind(source.path, source.name)
    size = sum(path.stat().st_size for path in _files(source))
    try:
        described = call(
            progress,
            f"Reading '{source.name}'",
            "partitioner.formats.opening:read_graph",
            {"source": source},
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


def keras_destination(out: PathLike, read: Sequence[Path] = ()) -> Path:
    """`read` are the files that the result must not replace."""
    path = Path(out).absolute()
    refuse_overwrite([path], read)
    if path.suffix != ".keras" or path.is_dir():
        raise StagecutError(
            "invalid_parameter",
            f"Keras only loads the result by a name that ends in .keras, not '{out}'.",
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _existing(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        hint = (
            f" For the built-in model, write {zoo.PREFIX}{path}." if str(path) in zoo.MODELS else ""
        )
        raise StagecutError("file_not_found", f"There is no file '{path}'. Check the path.{hint}")
    if not os.access(found, os.R_OK):
        raise StagecutError("file_not_found", f"'{path}' cannot be read. Check its permissions.")
    return found.absolute()


def _save_keras_model(model: Any, source: Source) -> Source:
    keras = sys.modules.get("keras")
    if keras is None or not isinstance(model, keras.Model):
        raise StagecutError(
            "unsupported_file",
            f"Expected a path, 'zoo:NAME' or a Keras 3 model, but got {type(model).__name__}. "
            "Save the model to a file and give its path.",
        )
    model.save(source.path)
    attention = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)
    adapted = [
        layer.name
        for layer in model._flatten_layers()
        if isinstance(layer, attention)
        and any(getattr(inner, "lora_enabled", False) for inner in layer._flatten_layers())
    ]
    if adapted:
        warnings.warn(
            f"Keras does not save LoRA inside attention layers, as in {name_some(adapted)}. The "
            "factors are merged into the kernels, and those would train in full.",
            stacklevel=3,
        )
    # The caller runs this code already, so the modules of its layers are trusted.
    owners = {type(layer).__module__ for layer in model._flatten_layers(include_self=False)}
    custom = [m for m in owners if m.split(".")[0] not in ("keras", "partitioner", "__main__")]
    return replace(source, name=model.name, modules=(*source.modules, *sorted(custom)))
