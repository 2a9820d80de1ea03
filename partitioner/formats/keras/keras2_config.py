"""Layer configurations of Keras 2 and early Keras 3, rewritten for today's Keras."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from partitioner.formats.keras import Config
from partitioner.formats.keras.blocked import untranslatable
from partitioner.formats.keras.vetting import builtin_layer

Note = Callable[[str], None]

# Keras 2 wrote these for every layer of some classes, whether or not the class used them.
_NEVER_USED = (
    *("kernel_initializer", "kernel_regularizer", "kernel_constraint", "input_length", "fused"),
    *("query_shape", "key_shape", "value_shape", "implementation", "force_generator", "rng_type"),
    *("trainable", "dtype", "sparse", "ragged", "seed", "encoding", "has_input_vocabulary"),
    *("renorm_clipping", "renorm_momentum", "time_major", "causal", "softmax_robust_masking"),
    *("robust_masking", "optional"),
)
_INPUT_KEYS = ("batch_input_shape", "input_shape", "batch_size")
_BASE_ARGUMENTS = {"name", "trainable", "dtype", "autocast", "activity_regularizer"}
_BATCH_NORMALIZATIONS = ("BatchNormalizationV1", "BatchNormalizationV2", "SyncBatchNormalization")

# Keras 2 defined it as clip(0.2 x + 0.5, 0, 1), and Keras 3 has the slope 1/6.
_OLD_HARD_SIGMOID = {
    "class_name": "Pipeline",
    "config": {
        "name": "keras2_hard_sigmoid",
        "layers": [
            {"class_name": "Rescaling", "config": {"scale": 0.2, "offset": 0.5}},
            {"class_name": "ReLU", "config": {"max_value": 1.0}},
        ],
    },
}


def modernise(value: Any, keras2: bool, note: Note) -> Any:
    """Rewrite one serialized object and all that it holds, telling `note` of each repair."""
    if isinstance(value, list | tuple):
        return type(value)(modernise(item, keras2, note) for item in value)
    if not isinstance(value, dict) or not isinstance(value.get("config"), dict):
        return value
    name = str(value.get("class_name"))
    if name in ("Functional", "Sequential"):
        return value
    config = {}
    for key, item in value["config"].items():
        if isinstance(item, dict) and key.endswith("initializer") and "config" in item:
            item = _initializer(item, note)
        config[key] = modernise(item, keras2, note)
    if keras2:
        name = _translate(name, config, note)
    if layer_class := builtin_layer(name):
        # Keras 3 still takes its own retired arguments, so dropping those repairs nothing.
        _drop_removed_arguments(layer_class, config, note if keras2 else lambda _: None)
    return {**value, "class_name": name, "config": config}


def _initializer(entry: Config, note: Note) -> Config:
    if entry["class_name"] == "OrthogonalInitializer":
        note("renamed OrthogonalInitializer to Orthogonal")
    config = entry["config"]
    if isinstance(config, dict):
        config = {key: item for key, item in config.items() if key != "dtype"}
    return {**entry, "config": config}


def _translate(name: str, config: Config, note: Note) -> str:
    for key in _INPUT_KEYS:
        config.pop(key, None)
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = _OLD_HARD_SIGMOID
            note("kept Keras 2's definition of hard_sigmoid")
    if isinstance(config.get("axis"), list | tuple) and len(config["axis"]) == 1:
        config["axis"] = config["axis"][0]
    if "alpha" in config and name == "LeakyReLU":
        config["negative_slope"] = config.pop("alpha")
        note("renamed the argument alpha to negative_slope")
    if name in ("GRU", "GRUCell") and "reset_after" not in config:
        config["reset_after"] = False
        note("set reset_after=False, the only form of GRU when the file was saved")
    if name == "Embedding" and config.get("dtype") in ("int32", "int64"):
        config["dtype"] = "float32"
    replacement = _replace_class(name, config)
    if replacement != name:
        note(f"replaced {name} with {replacement}")
    return replacement


def _replace_class(name: str, config: Config) -> str:
    if name in _BATCH_NORMALIZATIONS:
        return "BatchNormalization"
    if name == "ThresholdedReLU":
        config["threshold"] = config.pop("theta")
        return "ReLU"
    if name in ("CuDNNLSTM", "CuDNNGRU"):
        config["recurrent_activation"] = "sigmoid"
        config.update({"reset_after": True} if name == "CuDNNGRU" else {})
        return name.removeprefix("CuDNN")
    if name in ("RandomHeight", "RandomWidth"):
        # They only act in training, where they make sizes that no pipeline can plan for.
        for key in set(config) - _BASE_ARGUMENTS:
            del config[key]
        return "Identity"
    return name


def _drop_removed_arguments(layer_class: type, config: Config, note: Note) -> None:
    for key in sorted(set(config) - _accepted(layer_class)):
        value = config[key]
        without_effect = value is None or value is False or (key, value) == ("groups", 1)
        if key in _NEVER_USED or without_effect:
            del config[key]
            if key not in ("trainable", "dtype") and value is not None:
                note(f"dropped the argument {key}, which Keras 3 has removed")
        elif key in ("groups", "virtual_batch_size", "adjustment"):
            raise untranslatable(f"{layer_class.__name__} with {key}={value!r}")


@cache
def _accepted(layer_class: type) -> set[str]:
    """The constructor's own arguments, and Layer's if it passes the rest on."""
    parameters = inspect.signature(layer_class.__init__).parameters  # type: ignore[misc]
    passes_on = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    inherited = _BASE_ARGUMENTS | {"zero_output_for_mask", "unroll"} if passes_on else set()
    return set(parameters) | inherited
