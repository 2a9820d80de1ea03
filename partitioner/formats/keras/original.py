"""The file through Keras' own loader: a reference that shares no code with the cutter."""

import json
import tempfile
from pathlib import Path
from typing import Any

import keras

from partitioner.formats.base import Source
from partitioner.formats.detect import kind_of
from partitioner.formats.keras import hdf5, is_shard_index
from partitioner.formats.keras.saved import Saved
from partitioner.graph.graph import Shape


def load_original(source: Source, saved: Saved, first_input: Shape) -> Any:
    path = source.path
    if path.is_file() and kind_of(path) == "json":
        # As `compile=False` does: losses and optimizers have not been vetted.
        config = {**json.loads(path.read_bytes()), "compile_config": None}
        model = keras.models.model_from_json(json.dumps(config))
    else:
        named = _linked_as(path, "model" if path.is_dir() else "model.h5")
        model = keras.saving.load_model(named, compile=False, safe_mode=True)
    if not model.built:
        model.build(first_input)
    if source.weights and saved.weights:
        model.load_weights(_named_for_its_layout(saved.weights))
    return model


def _named_for_its_layout(weights: Path) -> Path:
    if is_shard_index(weights):
        return weights
    with hdf5.open_hdf5(weights, weights.name) as file:
        is_listed = hdf5.listed_group(file) is not None
    return _linked_as(weights, "model.h5" if is_listed else "model.weights.h5")


def _linked_as(path: Path, name: str) -> Path:
    """Keras goes by a file's name, where Stagecut goes by its content."""
    link = Path(tempfile.mkdtemp()) / name
    link.symlink_to(path.resolve())
    return link
