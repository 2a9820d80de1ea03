"""Which steps draw random numbers even in inference."""

import re
from typing import Any

import keras
import tensorflow as tf

from partitioner.formats.keras.program import Step, Values, apply_step, for_inference
from partitioner.formats.keras.vetting import builtin_layer
from partitioner.graph.order import ancestors_first

_DRAWS = re.compile("Random|TruncatedNormal|Multinomial|Shuffle|SampleDistorted")


def draws_random_numbers(step: Step, symbols: Values) -> bool:
    """The step is traced, since no setting tells what a custom layer does."""
    layer = step.behaviour.layer if step.behaviour else None
    if not isinstance(layer, keras.layers.Layer):
        return False
    inner = layer._flatten_layers()
    if not step.kwargs.get("training") and all(map(_is_fixed_in_inference, inner)):
        return False

    def call(values: Values) -> Any:
        return apply_step(for_inference(step), values)

    specs = {key: tf.TensorSpec(symbols[key].shape, symbols[key].dtype) for key in step.reads}
    try:
        graph = tf.function(call, autograph=False).get_concrete_function(specs).graph
    except Exception:  # it may need sizes that only real inputs have
        return any(item._seed_generators for item in inner)
    used = ancestors_first((t.op for t in graph.outputs), lambda op: (t.op for t in op.inputs))
    bodies = graph.as_graph_def().library.function
    ops = [*(op.type for op in used), *(node.op for body in bodies for node in body.node_def)]
    return any(map(_DRAWS.search, ops))


def _is_fixed_in_inference(layer: Any) -> bool:
    """A wrapped model is not among these, as it may call its layers with `training=True`."""
    is_builtin = builtin_layer(type(layer).__name__) is type(layer)
    return is_builtin and not isinstance(layer, keras.layers.Lambda)
