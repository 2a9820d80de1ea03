"""The files that come with a model and say how it is fed and what it answers."""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from partitioner import limits
from partitioner.errors import StagecutError, require_version, summarise
from partitioner.formats import checkpoint_configs, generation_files, graphs, tokenizer_files
from partitioner.formats.archives import files_in
from partitioner.formats.base import FORMATS, Described, Found, OpenModel
from partitioner.formats.detect import head
from partitioner.graph.fitting import misfit
from partitioner.graph.processing import (
    PROCESSING_VERSION,
    GenerationSettings,
    Processing,
    StoredProcessing,
)
from partitioner.wording import byte_size

PROCESSING_NAME, TOKENIZER_NAME = "processing.json", "tokenizer.json"
SIDECAR_NAMES = (
    *("labels.txt", "preprocessor_config.json", PROCESSING_NAME, TOKENIZER_NAME),
    *generation_files.NAMES,
)
_CONVERSION_NAME, _CONVERSION_VERSION = "conversion.json", 1
_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, RecursionError, ZeroDivisionError)


def describe(found: Found, model: OpenModel) -> Described:
    """Later sources go over earlier ones. What does not suit the model is left out, with a note."""
    files, graph = _files_with(found), model.graph
    if found.graphs:
        # The files are the whole model's. Pictures and text feed only an encoder of those.
        if found.path.name.lower() != graphs.file_of(found.graphs[0]):
            files.pop("preprocessor_config.json", None)
        if not all("int" in graph.tensors[port.tensor].dtype for port in graph.inputs):
            files.pop(TOKENIZER_NAME, None)
    readers: dict[str, Callable[[Path], Described]] = {
        _CONVERSION_NAME: _read_conversion,
        "labels.txt": lambda path: Described({"classes": read_class_names(path)}),
        "config.json": lambda path: Described(checkpoint_configs.classes(_json(path))),
        "preprocessor_config.json": lambda p: Described(checkpoint_configs.pictures(_json(p))),
        TOKENIZER_NAME: lambda path: read_tokenizer(path, files.get("tokenizer_config.json")),
        "metadata": lambda path: FORMATS[found.format].describe(path, model),
        PROCESSING_NAME: lambda path: Described(_read_processing(path)),
    }
    files["metadata"] = found.path
    processing, tokenizer, notes = Processing(), None, []
    on_generation = generation_files.READERS if graph.decoder else ()
    steps = [(name, _of_generation(read)) for name, read in on_generation]
    generation = GenerationSettings()
    for name, reader in steps + list(readers.items()):
        if name not in files:
            continue
        try:
            part = reader(files[name])
            checked = TypeAdapter(Processing).validate_python(part.processing)
        except _UNREADABLE as error:
            notes.append(f"The model's {name} is not used: {_cause(error)}.")
            continue
        tokenizer = part.tokenizer or tokenizer
        notes += part.notes
        generation = generation_files.merged(generation, checked.pop("generation", {}))
        for key, value in checked.items():
            single = cast(Processing, {key: value})
            if problem := misfit(graph, single):
                notes.append(f"Part of the model's {name} is not used. {problem}")
            elif key != "tokenizer" or tokenizer:
                processing |= single
    tokenizer = tokenizer if "tokenizer" in processing else None
    if tokenizer:
        generation = generation_files.with_stop_token(generation, tokenizer)
    if generation and graph.decoder:
        processing["generation"] = generation
    return Described(processing, tokenizer, tuple(dict.fromkeys(notes)))


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"at '{'.'.join(map(str, first['loc']))}', {first['msg'].lower()}"
    return summarise(error, 150).rstrip(".")


def described_by(found: Found) -> dict[str, Path]:
    """The files beside the model that `describe` may read."""
    names = (*SIDECAR_NAMES, _CONVERSION_NAME, "config.json", "tokenizer_config.json")
    return {name: path for name, path in _files_with(found).items() if name in names}


def _files_with(found: Found) -> dict[str, Path]:
    """By their names in lower case. The one nearest to the model wins."""
    files = [path for folder in found.folders[:-1] for path in files_in(folder)]
    above = [found.path, *found.path.parents]
    if found.folders:
        places = above[: above.index(found.folders[-1]) + 1]
    else:
        # Any folder may hold a labels.txt, so a lone file's neighbours count only in a checkpoint.
        near = above[1 : 3 if found.path.parent.name == "onnx" else 2]
        places = near if any(_is_checkpoint(folder) for folder in near) else []
    for folder in filter(Path.is_dir, reversed(places)):
        files += filter(Path.is_file, sorted(folder.iterdir()))
    return {path.name.lower(): path for path in files}


def _is_checkpoint(folder: Path) -> bool:
    config = folder / "config.json"
    return config.is_file() and b'"model_type"' in head(config, limits.MAX_PROCESSING_BYTES)


def _content(path: Path) -> bytes:
    if (size := path.stat().st_size) > limits.MAX_PROCESSING_BYTES:
        raise ValueError(
            f"it has {byte_size(size)}, over the limit of {byte_size(limits.MAX_PROCESSING_BYTES)}"
        )
    return path.read_bytes()


def _json(path: Path) -> Any:
    return json.loads(_content(path))


def _of_generation(read: Callable[[bytes], GenerationSettings]) -> Callable[[Path], Described]:
    return lambda path: Described({"generation": read(_content(path))})


def _read_processing(path: Path) -> Processing:
    stored = _json(path)
    if not isinstance(stored, dict) or "version" not in stored:
        return {}  # another program's file
    try:
        require_version("file", stored.pop("version"), PROCESSING_VERSION)
    except StagecutError as error:
        raise ValueError(error.detail) from None
    generation_files.checked_template(stored.get("generation", {}).get("chat_template", ""))
    return cast(Processing, stored)


def write_conversion(folder: Path, notes: list[str], context: int | None = None) -> None:
    """The last file of a converted checkpoint. `context` is the length that it holds for."""
    sizes = {path.name: path.stat().st_size for path in files_in(folder)}
    record = {"version": _CONVERSION_VERSION, "notes": notes, "files": sizes, "context": context}
    (folder / _CONVERSION_NAME).write_text(json.dumps(record, indent=2))


def is_whole_conversion(folder: Path) -> bool:
    try:
        sizes = _json(folder / _CONVERSION_NAME)["files"]
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, *_UNREADABLE):
        return False


def _read_conversion(path: Path) -> Described:
    stored = _json(path)
    if not isinstance(stored, dict) or stored.get("version") != _CONVERSION_VERSION:
        return Described()  # another program's file
    notes = tuple(str(note)[:1000] for note in stored.get("notes", [])[:20])
    context = stored.get("context")
    return Described({"generation": {"context": context}} if context else {}, notes=notes)


def read_class_names(path: Path) -> list[str]:
    return class_names(_content(path))


def class_names(content: bytes) -> list[str]:
    """One on each line. Teachable Machine puts each one's number before it."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    names = [line.strip() for line in text.strip().splitlines()]
    if not names:
        raise ValueError("it is empty")
    numbered = [re.fullmatch(rf"{n}[\s:]+(.+)", name) for n, name in enumerate(names)]
    return [match[1] for match in numbered if match] if all(numbered) else names


def read_tokenizer(path: Path, config: Path | None = None) -> Described:
    stated = checkpoint_configs.most_tokens(_json(config)) if config else None
    return tokenizer_files.checked(_json(path), stated)


def add_to_keras_file(path: Path, processing: Processing, tokenizer: str | None) -> None:
    """A .keras file is a zip, and Keras passes over the members that it does not know."""
    if not processing:
        return
    stored: StoredProcessing = {"version": PROCESSING_VERSION, **processing}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(PROCESSING_NAME, json.dumps(stored, indent=2))
        if tokenizer:
            archive.writestr(TOKENIZER_NAME, tokenizer)
