"""Nodes that become inputs because the user gives them a shape or a sample."""

from collections.abc import Collection
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from partitioner.formats.base import Source
from partitioner.formats.tfgraph import protos
from partitioner.wording import name_some, setting

PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")


def named_by_user(source: Source) -> set[str]:
    return {protos.node_name(name) for name in (*source.input_shapes, *(source.samples or ()))}


def make_input(node: Any, graph_def: Any, source: Source) -> None:
    """Turn a node into a placeholder: of the shape given for it, or else of its own."""
    if node.op == "Placeholder":
        return
    given = {protos.node_name(name): shape for name, shape in source.input_shapes.items()}
    if node.name not in given:
        shape = protos.declared_shape(node, graph_def)
    else:
        shape = (None, *given[node.name][1:]) if given[node.name] else ()
    node.CopyFrom(protos.placeholder(node.name, _result_type(node), shape))


def unfed_notes(graph_def: Any, fed: Collection[str]) -> list[str]:
    """Placeholders that the outputs need, and that are no inputs of the model."""
    situations = {
        "Placeholder": "The signature leaves out {}, which the model needs.",
        "PlaceholderWithDefault": "The file's default value is used for {}.",
    }
    notes = []
    for op, situation in situations.items():
        if names := [n.name for n in graph_def.node if n.op == op and n.name not in fed]:
            notes.append(
                f"{situation.format(name_some(names, 3))} To feed it, give it a shape: "
                f"{setting('input_shapes', {names[0]: []})} for a single value, or its sizes."
            )
    return notes


def _result_type(node: Any) -> Any:
    definition = op_def_registry.get(node.op)
    if definition is None or not definition.output_arg:
        typed = (key for key in ("DstT", "dtype", "T") if key in node.attr)
        return next((node.attr[key].type for key in typed), tf.float32)
    result = definition.output_arg[0]
    defaults = {attribute.name: attribute.default_value for attribute in definition.attr}
    attrs = {**defaults, **node.attr}
    if result.type_list_attr:
        return next(iter(attrs[result.type_list_attr].list.type), tf.float32)
    return attrs[result.type_attr].type if result.type_attr else result.type
