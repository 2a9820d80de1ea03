"""Weights from either of Keras' layouts into the layers, with none left out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import keras
from keras.src.utils.naming import to_snake_case

from partitioner.errors import StagecutError, summarise
from partitioner.formats.keras import hdf5, is_shard_index
from partitioner.formats.keras.architecture import LayerSpec
from partitioner.formats.keras.keras2_weights import convert_weights
from partitioner.formats.keras.layers import LayerFactory
from partitioner.formats.keras.saved import Saved
from partitioner.formats.keras.shards import shard_files

_LAYER_FOLDERS = ("layers", "_layer_checkpoint_dependencies", "_layers", "_operations")

_Tree = dict[str, "_Tree | h5py.h5d.DatasetID"]


def load_weights(saved: Saved, root: LayerSpec, factory: LayerFactory, name: str) -> None:
    assert saved.weights is not None
    layers = {spec: made.layer for spec, made in factory.made.items() if made.layer is not None}
    named = {saved.weights: name}
    if is_shard_index(saved.weights):
        named = {shard: shard.name for shard in shard_files(saved.weights)}
    with ExitStack() as opened:
        files = [
            opened.enter_context(hdf5.open_hdf5(path, shown, is_checked=path == saved.checked))
            for path, shown in named.items()
        ]
        if len(files) == 1 and (group := hdf5.listed_group(files[0])) is not None:
            _ListedWeights(layers, saved.backend, factory).load(group, root)
        else:
            _StoredWeights(layers, saved.assets).load(_as_tree(files), root)
    for layer in layers.values():
        if hasattr(layer, "finalize_state") and layer.weights:
            layer.finalize_state()


def _mismatch(layer_id: str, reason: str) -> StagecutError:
    return StagecutError(
        "weights_mismatch",
        f"The weights do not fit the layer '{layer_id}': {reason}. Give the weights that were "
        "saved from this very architecture.",
    )


def _weights_of(layer: Any) -> list[Any]:
    return list(getattr(layer, "weights", ()))


def _leaf_specs(spec: LayerSpec) -> Iterator[LayerSpec]:
    for child in spec.children or ():
        yield from _leaf_specs(child) if child.children is not None else [child]


class _ListedWeights:
    """The HDF5 layout: for each top-level layer, a list of arrays with the trainable ones first."""

    def __init__(
        self, layers: Mapping[LayerSpec, Any], backend: str, factory: LayerFactory
    ) -> None:
        self._layers = layers
        self._backend = backend
        self._factory = factory
        self._read = hdf5.array_reader()

    def load(self, group: Any, root: LayerSpec) -> None:
        groups = {name: group[name] for name in hdf5.names(group, "layer_names")}
        listed = {name: hdf5.names(held, "weight_names") for name, held in groups.items()}
        saved = [name for name, weights in listed.items() if weights]
        weighted = [spec for spec in dict.fromkeys(root.children or ()) if self._members(spec)]
        if len(saved) != len(weighted):
            raise StagecutError(
                "weights_mismatch",
                f"The architecture has {len(weighted)} layers with weights, but the weights file "
                f"has {len(saved)}. Give the weights that were saved from this very architecture.",
            )
        if set(saved) == {spec.name for spec in weighted}:
            saved = [spec.name for spec in weighted]
        for spec, name in zip(weighted, saved, strict=True):
            self._require_recorded_lora(spec, listed[name])
            arrays = [self._read(hdf5.dataset_in(groups[name], weight)) for weight in listed[name]]
            for member, share in self._share_out(spec, listed[name], arrays).items():
                self._assign(member, share)

    def _require_recorded_lora(self, spec: LayerSpec, names: list[str]) -> None:
        expected = [w.name for member in self._members(spec) for w in self._layers[member].weights]
        saved = [name.rpartition("/")[2] for name in names]
        if saved.count("lora_kernel_a") > expected.count("lora_kernel_a"):
            raise StagecutError(
                "weights_mismatch",
                f"The weights of '{spec.id}' hold LoRA factors that its configuration does not "
                "record, as when LoRA is enabled inside an attention layer. Save the model as a "
                ".keras file, which merges them into the kernels.",
            )

    def _members(self, spec: LayerSpec) -> list[LayerSpec]:
        specs = [spec] if spec.children is None else dict.fromkeys(_leaf_specs(spec))
        return [member for member in specs if _weights_of(self._layers.get(member))]

    def _share_out(
        self, spec: LayerSpec, names: list[str], arrays: list[Any]
    ) -> dict[LayerSpec, list[Any]]:
        """Deal a nested model's arrays to its layers.

        Their order depends on what was frozen when the file was saved, so names are preferred.
        """
        members = self._members(spec)
        if spec.children is None:
            return {spec: arrays}
        shares: dict[LayerSpec, list[Any]] = {member: [] for member in members}
        by_name = {member.name: member for member in members}
        for name, array in zip(names, arrays, strict=True):
            parts = name.split("/")[:-1]
            runs = ("/".join(parts[a:b]) for b in range(len(parts), 0, -1) for a in range(b))
            if owner := next((by_name[run] for run in runs if run in by_name), None):
                shares[owner].append(array)
        if all(len(shares[m]) == len(self._layers[m].weights) for m in members):
            return shares
        owners = [m for m in members for _ in self._layers[m].trainable_weights]
        owners += [m for m in members for _ in self._layers[m].non_trainable_weights]
        if len(owners) != len(arrays):
            raise _mismatch(spec.id, f"it has {len(owners)} arrays and the file {len(arrays)}")
        shares = {member: [] for member in members}
        for member, array in zip(owners, arrays, strict=True):
            shares[member].append(array)
        return shares

    def _assign(self, spec: LayerSpec, arrays: list[Any]) -> None:
        layer = self._layers[spec]
        variables = [*layer.trainable_weights, *layer.non_trainable_weights]
        if self._factory.keras2:
            note = self._factory.note_for(spec.id)
            arrays = convert_weights(spec, variables, arrays, self._backend, note)
        if len(arrays) != len(variables):
            raise _mismatch(spec.id, f"it has {len(variables)} arrays and the file {len(arrays)}")
        for variable, array in zip(variables, arrays, strict=True):
            if (shape := tuple(variable.shape)) != array.shape:
                reason = f"'{variable.name}' is {shape} but the file has {array.shape}"
                raise _mismatch(spec.id, reason)
            variable.assign(_readable(array))


def _readable(array: Any) -> Any:
    """HDF5 has no bfloat16, so Keras stores it as opaque pairs of bytes."""
    return array.view("bfloat16") if array.dtype.kind == "V" and array.itemsize == 2 else array


def _as_tree(files: list[Any]) -> _Tree:
    """The files as nested dicts. Keras on Windows wrote backslashes into its paths."""
    tree: _Tree = {}
    for file in files:
        for path, dataset in hdf5.contents(file):
            *folders, last = path.replace("\\", "/").split("/")
            branch = tree
            for folder in folders:
                branch = branch.setdefault(folder, {})
            branch.setdefault(last, {} if dataset is None else dataset)
    return tree


class _StoredWeights:
    """The .keras layout: a folder for each attribute, and for each class and count in a list."""

    def __init__(self, layers: Mapping[LayerSpec, Any], assets: Path | None) -> None:
        self._layers = layers
        self._assets = assets
        self._read = hdf5.array_reader()
        self._loaded: set[int] = set()

    def load(self, tree: _Tree, root: LayerSpec) -> None:
        self._load_model(root, tree, Path())
        for spec, layer in self._layers.items():
            missing = [v.name for v in _weights_of(layer) if id(v) not in self._loaded]
            if missing:
                raise _mismatch(spec.id, f"the file has no '{missing[0]}' for it")

    def _load_model(self, model: LayerSpec, tree: _Tree, path: Path) -> None:
        folder = next((name for name in _LAYER_FOLDERS if name in tree), "layers")
        children = [c for c in dict.fromkeys(model.children or ()) if not c.is_operation]
        keys = _numbered([child.class_name for child in children], tree.get(folder, {}))
        for child, key in zip(children, keys, strict=True):
            branch = tree.get(folder, {}).get(key, {})
            if child.children is not None:
                self._load_model(child, branch, path / folder / key)
            elif child in self._layers:
                try:
                    self._load_object(self._layers[child], branch, path / folder / key)
                except ValueError as error:
                    raise _mismatch(child.id, summarise(error, 200)) from None

    def _load_object(self, layer: Any, tree: _Tree, path: Path) -> None:
        if tree.get("vars"):
            store = {key: _readable(self._read(item)) for key, item in tree["vars"].items()}
            direct = [*layer._trainable_variables, *layer._non_trainable_variables]
            # A stateful RNN's saved state is not a weight, and every run starts afresh.
            if direct or not isinstance(layer, keras.layers.RNN):
                if isinstance(layer, keras.layers.EinsumDense) and len(direct) == len(store) == 2:
                    # It may stand in for LocallyConnected2D, whose bias has one more axis.
                    store["1"] = store["1"].reshape(direct[1].shape)
                _require_recorded_quantization(layer, store)
                layer.load_own_variables(store)
                self._loaded.update(map(id, direct))
        if self._assets and (self._assets / path).is_dir() and hasattr(layer, "load_assets"):
            layer.load_assets(str(self._assets / path))
        for name, branch in tree.items():
            if name != "vars" and isinstance(branch, dict):
                self._load_attribute(layer, name, branch, path / name)

    def _load_attribute(self, layer: Any, name: str, tree: _Tree, path: Path) -> None:
        spellings = ["layers"] if name in _LAYER_FOLDERS else []
        spellings += [name, name.lstrip("_"), f"_{name}"]
        for spelling in spellings:
            if (value := getattr(layer, spelling, None)) is not None:
                self._load_value(value, tree, path)
                return

    def _load_value(self, value: Any, tree: _Tree, path: Path) -> None:
        if isinstance(value, keras.layers.Layer):
            self._load_object(value, tree, path)
        elif isinstance(value, list | tuple | dict):
            items = list(value.values() if isinstance(value, dict) else value)
            items = [i for i in items if isinstance(i, keras.layers.Layer | list | tuple | dict)]
            kinds = [type(i).__name__ if hasattr(i, "weights") else "Container" for i in items]
            for item, key in zip(items, _numbered(kinds, tree), strict=True):
                self._load_value(item, tree.get(key, {}), path / key)


def _require_recorded_quantization(layer: Any, store: Mapping[str, Any]) -> None:
    is_float = isinstance(layer, keras.layers.EinsumDense) and not layer.quantization_mode
    if is_float and any(x.dtype == "int8" for x in store.values()):
        raise StagecutError(
            "weights_mismatch",
            f"The weights of '{layer.name}' are quantised, which the model's configuration does "
            "not record. Keras saves attention layers so after quantize(), and cannot load them "
            "either. Save the model before quantising it, or export it with model.export.",
        )


def _numbered(class_names: list[str], present: Mapping[str, Any]) -> list[str]:
    seen: Counter[str] = Counter()
    plain, doubled = [], []
    for class_name in class_names:
        stem = to_snake_case(class_name.rsplit(">", 1)[-1])
        plain.append(f"{stem}_{seen[stem]}" if seen[stem] else stem)
        # Keras 2.12 and 2.13 listed every layer twice, so their numbers go 2, 4, 6.
        doubled.append(f"{stem}_{2 * seen[stem]}" if seen[stem] else stem)
        seen[stem] += 1
    return max(plain, doubled, key=lambda keys: sum(key in present for key in keys))
