"""From a layer's entry in the file to something that can be called."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from partitioner.errors import is_out_of_memory, summarise
from partitioner.formats.keras import Config, keras2_calls, tf_op_layers
from partitioner.formats.keras.architecture import LayerSpec, is_model
from partitioner.formats.keras.blocked import EXPORT_INSTEAD, BlockedError, unknown_object
from partitioner.formats.keras.keras2_config import Note, modernise
from partitioner.formats.keras.shortcuts import signature
from partitioner.formats.keras.vetting import Vetter, builtin_layer, lambda_blocker, operation_class
from partitioner.graph.naming import NamePool, keras_name
from partitioner.wording import name_some


@dataclass
class Behaviour:
    """`apply` takes symbolic or real tensors. `layer` holds the weights, if there are any."""

    op: str
    apply: Callable[..., Any]
    layer: Any = None
    sees_masks: bool = False
    is_custom: bool = False

    @property
    def erases_masks(self) -> bool:
        """Keras 3's attention layer takes the masks off its inputs, for later readers too."""
        return isinstance(self.layer, keras.layers.MultiHeadAttention)


class LayerFactory:
    def __init__(self, vetter: Vetter, keras2: bool, build_model: Callable[[Config], Any]) -> None:
        self.keras2 = keras2
        self.made: dict[LayerSpec, Behaviour] = {}
        self._vetter = vetter
        self._build_model = build_model
        self._translator = tf_op_layers.OpTranslator()
        self._names = NamePool()
        self._repairs: dict[str, dict[str, None]] = {}

    @property
    def repairs(self) -> list[str]:
        return [
            f"{repair[0].upper()}{repair[1:]}, in {name_some(list(layers), 3)}."
            for repair, layers in self._repairs.items()
        ]

    def note_for(self, layer_id: str) -> Note:
        return lambda repair: self._repairs.setdefault(repair, {}).update({layer_id: None})

    def behaviour(self, spec: LayerSpec) -> Behaviour:
        if spec not in self.made:
            self.made[spec] = self._make(spec)
        return self.made[spec]

    def _make(self, spec: LayerSpec) -> Behaviour:
        note = self.note_for(spec.id)
        # Layers of different nested models meet in one stage, where names must differ.
        name = self._names.take(keras_name(spec.id))
        if "/" in spec.name:
            note("replaced the slashes in layer names, which Keras 3 forbids")
        if spec.class_name in tf_op_layers.CLASS_NAMES:
            label, apply = self._translator.translate(spec.class_name, spec.config)
            note(f"translated {spec.class_name} to keras.ops")
            return Behaviour(label, apply)
        if not self.keras2 and spec.is_operation and (op_class := operation_class(spec.entry)):
            operation = op_class.from_config({**self._vetter.vet(spec.config), "name": name})
            return Behaviour(spec.class_name, operation, operation)
        if spec.class_name == "Lambda":
            return self._lambda(spec, name)
        if self.keras2 and spec.class_name.startswith("LocallyConnected"):
            return self._locally_connected(spec, name, note)
        layer = self._deserialize(spec, spec.entry, name)
        is_custom = builtin_layer(type(layer).__name__) is not type(layer)
        parameters = signature(layer.call).parameters
        sees_masks = is_custom or layer.supports_masking or any("mask" in p for p in parameters)
        apply = keras2_calls.as_in_keras2(layer, spec.config, note) if self.keras2 else layer
        return Behaviour(type(layer).__name__, apply, layer, sees_masks, is_custom)

    def _deserialize(self, spec: LayerSpec, entry: Config, name: str) -> Any:
        config = {key: self._open_wrapped(item) for key, item in entry["config"].items()}
        entry = {**entry, "config": {**config, "name": name}}
        checked = self._vetter.vet(modernise(entry, self.keras2, self.note_for(spec.id)))
        layer = keras.saving.deserialize_keras_object(checked, safe_mode=True)
        if not isinstance(layer, keras.layers.Layer):
            raise unknown_object("layer", spec.class_name)
        if spec.frozen:
            layer.trainable = False
        return layer

    def _open_wrapped(self, item: Any) -> Any:
        """A whole model inside a wrapper such as TimeDistributed is read like any other."""
        if isinstance(item, dict) and {"class_name", "config"} <= item.keys():
            inner = item["config"]
            if isinstance(inner, list | dict) and is_model(item):
                return keras.saving.serialize_keras_object(self._build_model(item))
        return item

    def _lambda(self, spec: LayerSpec, name: str) -> Behaviour:
        saved = spec.config.get("function")
        function = self._vetter.lambdas.get(spec.name)
        if isinstance(saved, dict) and saved.get("class_name") == "function":
            saved = saved["config"]
        if function is None and isinstance(saved, str) and saved.isidentifier():
            registered = self._vetter.custom_name(saved)
            if registered is None and not hasattr(keras.activations, saved):
                raise unknown_object("function", saved)
            function = keras.activations.get(self._vetter.vet(saved, "activation"))
        if function is None:
            raise lambda_blocker(spec.name)
        if function.__name__ == "<lambda>":
            raise BlockedError(
                "lambda_code",
                f"LAMBDAS['{spec.name}'] is itself a lambda, which a stage file cannot name. "
                "Define it with def.",
            )
        arguments = self._vetter.vet(spec.config.get("arguments") or {})
        layer = keras.layers.Lambda(function, arguments=arguments, name=name)
        return Behaviour("Lambda", layer, layer)

    def _locally_connected(self, spec: LayerSpec, name: str, note: Note) -> Behaviour:
        def build(config: Config) -> Any:
            entry = {"class_name": "EinsumDense", "config": config}
            behaviour.layer = self._deserialize(spec, entry, name)
            return behaviour.layer

        note(f"replaced {spec.class_name} with patches and EinsumDense")
        behaviour = Behaviour(spec.class_name, keras2_calls.locally_connected(spec.config, build))
        return behaviour


def as_blocker(error: Exception, spec: LayerSpec) -> BlockedError:
    if isinstance(error, BlockedError):
        return error
    if is_out_of_memory(error):
        raise error
    return BlockedError(
        "layer_failed",
        f"Keras could not build the {spec.class_name} layer '{spec.id}': {summarise(error, 300)} "
        f"Check the file, or {EXPORT_INSTEAD}.",
    )
