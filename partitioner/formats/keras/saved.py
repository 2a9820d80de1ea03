"""The containers that Keras saves to: HDF5, the .keras archive, and architecture JSON."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.archives import child_named
from partitioner.formats.base import Source, damaged
from partitioner.formats.detect import require_kind
from partitioner.formats.keras import Config, is_shard_index
from partitioner.formats.keras.hdf5 import open_hdf5, text


@dataclass(frozen=True)
class Saved:
    config: Config
    version: str
    backend: str
    weights: Path | None
    assets: Path | None = None
    # The HDF5 file that it was read from, and whose contents have so been checked.
    checked: Path | None = None

    @property
    def is_keras2(self) -> bool:
        return self.version.startswith("2")


def read_saved(source: Source) -> Saved:
    saved = _read(source)
    if saved.version.startswith(("0", "1")):
        raise StagecutError(
            "unsupported_file",
            f"'{source.name}' was saved by Keras {saved.version}, whose layers differ from today's "
            "in arguments and weight layout. Load it in Keras 2.2, which converts it, and save it "
            "again.",
        )
    return saved


def _read(source: Source) -> Saved:
    path, name = source.path, source.name
    if path.is_dir():
        return _read_folder(source)
    if is_shard_index(path):
        raise _only_weights(name)
    if require_kind(path, name) == "json":
        return _describe(_read_json(path, name), {}, source.weights, name)
    with open_hdf5(path, name) as file:
        facts = {
            key: text(file.attrs[key]) for key in ("keras_version", "backend") if key in file.attrs
        }
        config = file.attrs.get("model_config")
        holds_weights = "layer_names" in file.attrs or "layers" in file or "vars" in file
    if config is not None:
        saved = _describe(_parse(text(config), name), facts, source.weights or path, name)
        return replace(saved, checked=path)
    if holds_weights:
        raise _only_weights(name)
    raise StagecutError(
        "unsupported_file",
        f"'{name}' is an HDF5 file with no Keras architecture or weights in it. "
        "Save the model with model.save.",
    )


def _only_weights(name: str) -> StagecutError:
    return StagecutError(
        "architecture_needed",
        f"'{name}' holds only weights. Give the architecture (the JSON from model.to_json) as "
        "the model and this file as its weights (`weights`), or save the whole model with "
        "model.save.",
    )


def _read_folder(source: Source) -> Saved:
    folder = source.path
    config, metadata, weights = (
        child_named(folder, name) for name in ("config.json", "metadata.json", "model.weights.h5")
    )
    if config is None or weights is None:
        raise StagecutError(
            "unsupported_file",
            f"'{source.name}' keeps its weights in NumPy form. Save it again with model.save.",
        )
    facts = _read_json(metadata, source.name) if metadata else {}
    return _describe(
        _read_json(config, source.name),
        facts if isinstance(facts, dict) else {},
        source.weights or weights,
        source.name,
        child_named(folder, "assets"),
    )


def _describe(
    config: Any, facts: Config, weights: Path | None, name: str, assets: Path | None = None
) -> Saved:
    if not isinstance(config, dict) or not {"class_name", "config"} <= config.keys():
        raise StagecutError(
            "unsupported_file",
            f"'{name}' is JSON, but not a Keras architecture. Write one with model.to_json.",
        )
    facts = {**config, **facts}
    version = facts.get("keras_version") or ("2" if "batch_input_shape" in str(config) else "3")
    return Saved(config, str(version), str(facts.get("backend", "")), weights, assets)


def _read_json(path: Path, name: str) -> Any:
    size = path.stat().st_size
    if size > limits.MAX_CONFIG_BYTES:
        raise limits.too_large(f"The JSON in '{name}' has", size, limits.MAX_CONFIG_BYTES, "bytes")
    return _parse(path.read_bytes(), name)


def _parse(document: str | bytes, name: str) -> Any:
    try:
        _check_depth(document)
        return json.loads(document, object_hook=_restore)
    except (ValueError, TypeError, KeyError) as error:
        raise damaged(name, "a Keras model", f"its JSON cannot be read ({error})") from None


def _check_depth(document: str | bytes) -> None:
    """The parser recurses on the C stack, so absurd nesting must not reach it."""
    raw = document.encode() if isinstance(document, str) else document.replace(b"\0", b"")
    codes = np.frombuffer(re.sub(rb'"[^"\\]*(?:\\.[^"\\]*)*"', b"", raw), np.uint8)
    steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
    depth = int(np.cumsum(steps[steps != 0]).max(initial=0))
    if depth > limits.MAX_JSON_DEPTH:
        raise limits.too_large("The configuration nests", depth, limits.MAX_JSON_DEPTH, "levels")


def _restore(item: Config) -> Any:
    """Keras has written tuples and shapes in several ways over the years."""
    if item.get("class_name") not in ("__tuple__", "TensorShape"):
        return item
    values = item.get("items", item.get("config"))
    values = values["value"] if isinstance(values, dict) else values
    return None if values is None else tuple(values)
