"""The allow-list between a configuration and Keras' deserializer.

Keras would resolve any public function that a configuration names. Here every object must be a
known layer, op, activation, initializer, regularizer, constraint or dtype policy, or come from a
module that the operator named; its `module` is then overwritten with the one that was checked.
"""

import importlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import keras

from partitioner.errors import StagecutError, summarise
from partitioner.formats.keras import Config
from partitioner.formats.keras.blocked import (
    EXPORT_INSTEAD,
    IMPORT_HOW,
    BlockedError,
    unknown_object,
)
from partitioner.runtime.engines.tensorflow import import_custom_objects

_NAMESPACES = ("layers", "initializers", "regularizers", "constraints", "dtype_policies")
_RUN_FOREIGN_CODE = ("TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_OP_MODULES = ("ops.numpy", "ops.nn", "ops.math", "ops.linalg", "ops.image", "ops.core")
_OPS_THAT_TAKE_CODE = (
    *("Map", "Scan", "AssociativeScan", "WhileLoop", "ForiLoop", "Cond", "Switch", "VectorizedMap"),
)
_PLAIN_DATA = ("__tensor__", "__numpy__", "__bytes__", "__slice__", "__ellipsis__")
# Keras ships these with its applications, and does not list them among its layers.
_IN_APPLICATIONS = {
    "LayerScale": "convnext",
    "StochasticDepth": "convnext",
    "CustomScaleLayer": "inception_resnet_v2",
}
_RENAMED = {
    "OrthogonalInitializer": "Orthogonal",
    "STFTInitializer": "STFT",
    "Policy": "DTypePolicy",
    "FloatDTypePolicy": "DTypePolicy",
}


@cache
def _classes() -> dict[tuple[str, str], type]:
    return {
        (namespace, name): value
        for namespace in (*_NAMESPACES, "quantizers")
        for name, value in vars(getattr(keras, namespace)).items()
        if inspect.isclass(value) and name not in _RUN_FOREIGN_CODE
    }


@cache
def _operations() -> dict[tuple[str, str], type]:
    found = {}
    for module in (*_OP_MODULES, "ops.einops", "activations.activations"):
        for name, value in vars(importlib.import_module(f"keras.src.{module}")).items():
            is_op = inspect.isclass(value) and issubclass(value, keras.Operation)
            if is_op and name not in _OPS_THAT_TAKE_CODE:
                found[f"keras.src.{module}", name] = value
    return found


def builtin_layer(name: str) -> type | None:
    return _classes().get(("layers", name))


def operation_class(entry: Config) -> Any:
    name = entry["class_name"]
    if entry.get("module"):
        return _operations().get((entry["module"], name))
    # HDF5 files do not record the module, and a few names stand in two of them.
    namesakes = [cls for (_, known), cls in _operations().items() if known == name]
    given = set(entry["config"]) - {"name"}
    fitting = [cls for cls in namesakes if given <= set(inspect.signature(cls).parameters)]
    return next(iter(fitting or namesakes), None)


class Vetter:
    def __init__(self, modules: Sequence[str]) -> None:
        self.lambdas: dict[str, Callable[..., Any]] = {}
        for module in modules:
            try:
                imported = import_custom_objects(module)
            except Exception as error:
                raise StagecutError(
                    "import_failed",
                    f"The module '{module}' could not be imported: {summarise(error)}. Give a "
                    "module on the Python path, or the path of a .py file.",
                ) from None
            self.lambdas.update(getattr(imported, "LAMBDAS", {}))

    def custom_name(self, name: str, registered: str | None = None) -> str | None:
        """The key under which the operator's modules provide this class or function."""
        known = keras.saving.get_custom_objects()
        keys = (registered, name, str(name).rsplit(">", 1)[-1])
        found = next((key for key in keys if key in known), None)
        return found or next((key for key in known if key.endswith(f">{name}")), None)

    def vet(self, value: Any, key: str = "") -> Any:
        """A copy of `value` that is safe to deserialize. Raises BlockedError otherwise."""
        if isinstance(value, list | tuple):
            return type(value)(self.vet(item) for item in value)
        if isinstance(value, dict):
            if "class_name" in value:
                return self._vet_object(value, key)
            return {name: self.vet(item, name) for name, item in value.items()}
        if isinstance(value, str) and key in ("vocabulary", "idf_weights"):
            raise BlockedError(
                "reads_files",
                f"A layer reads its {key} from the file '{value}'. Set it from a list and save "
                "the model again.",
            )
        if isinstance(value, str) and key in ("activation", "recurrent_activation"):
            return self._vet_function(value, None)
        return value

    def _vet_function(self, name: str, registered: str | None) -> Any:
        plain = name.removesuffix("_v2")
        if plain not in ("get", "serialize", "deserialize") and hasattr(keras.activations, plain):
            return getattr(keras.activations, plain).__name__
        custom = self.custom_name(name) or (registered and self.custom_name(registered))
        if not custom:
            raise unknown_object("function", name)
        return {"class_name": "function", "config": custom, "module": "builtins"}

    def _vet_object(self, entry: Config, key: str) -> Any:
        name, config = str(entry["class_name"]), entry.get("config") or {}
        if name in (*_PLAIN_DATA, "__keras_tensor__"):
            return entry
        if name == "function":
            return self._vet_function(str(config), entry.get("registered_name"))
        if name in ("Lambda", "__lambda__"):
            raise lambda_blocker(str(config.get("name", key)))
        if name in ("Functional", "Sequential"):
            layers = [{**layer, **self._vet_member(layer)} for layer in config["layers"]]
            module = "keras" if name == "Sequential" else "keras.src.models.functional"
            return {"class_name": name, "module": module, "config": {**config, "layers": layers}}
        origin = str(entry.get("module") or "keras")
        is_keras = origin.startswith(("keras", "tf_keras", "tensorflow"))
        if name in _IN_APPLICATIONS and is_keras:
            module = f"keras.src.applications.{_IN_APPLICATIONS[name]}"
            return {"class_name": name, "module": module, "config": self.vet(config)}
        builtin = self._builtin(_RENAMED.get(name, name), key)
        if builtin and is_keras:
            return {**builtin, "config": self.vet(config), "registered_name": None}
        custom = self.custom_name(name, entry.get("registered_name"))
        if custom is None:
            raise unknown_object("class", name)
        built = {"build_config": entry["build_config"]} if entry.get("build_config") else {}
        checked = self.vet(config)
        return {"class_name": name, "registered_name": custom, "config": checked, **built}

    def _vet_member(self, layer: Config) -> Config:
        """A layer of a model that a wrapper holds, which Stagecut has itself just serialized."""
        if layer.get("module") and operation_class(layer):
            return {"config": self.vet(layer["config"])}
        return dict(self.vet(layer))

    @staticmethod
    def _builtin(name: str, key: str) -> dict[str, str] | None:
        # "Identity" is both a layer and an initializer: the argument's name tells which.
        likely = [space for space in _NAMESPACES if key.endswith(space[:-1])]
        for namespace in (*likely, *_NAMESPACES, "quantizers"):
            if (namespace, name) in _classes():
                # Keras looks a class up by its first public name only.
                path = keras.src.api_export.get_name_from_symbol(_classes()[namespace, name])
                module, _, canonical = path.rpartition(".")
                return {"class_name": canonical, "module": module}
        return None


def lambda_blocker(layer_name: str) -> BlockedError:
    return BlockedError(
        "lambda_code",
        f"The Lambda layer '{layer_name}' holds Python bytecode, which Stagecut never runs. Put "
        f"its function in a module, as LAMBDAS = {{'{layer_name}': function}}, and name that "
        f"module ({IMPORT_HOW}), or {EXPORT_INSTEAD}.",
    )
