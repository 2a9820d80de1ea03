"""A frozen GraphDef, which names neither its inputs nor its outputs."""

from typing import Any

import tensorflow as tf

from partitioner.errors import StagecutError
from partitioner.formats.base import Source
from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.loaded import Loaded
from partitioner.formats.tfgraph.vetting import OLD_VARIABLES, find_blockers
from partitioner.graph.graph import Port
from partitioner.wording import name_some, suggest

_NEVER_OUTPUTS = (
    *("NoOp", "Const", "Placeholder", "PlaceholderWithDefault", "Assert", "Assign", "VarHandleOp"),
    *("AssignVariableOp", "SaveV2", "RestoreV2", "Switch", *OLD_VARIABLES),
)


def load_frozen(source: Source) -> Loaded:
    graph_def = protos.parse(
        tf.compat.v1.GraphDef(), source.path, source.name, "a TensorFlow graph"
    )
    by_name = {node.name: node for node in graph_def.node}
    for name in (*source.input_shapes, *source.outputs):
        if protos.node_name(name) not in by_name:
            raise StagecutError(
                "unknown_node",
                f"The graph has no node '{name}'.{suggest(name, by_name)} Inspect the model to "
                "list its nodes.",
            )
    for name, shape in source.input_shapes.items():
        node = by_name[protos.node_name(name)]
        if node.op != "Placeholder":
            node.CopyFrom(protos.placeholder(node.name, _result_type(node), (None, *shape[1:])))
    outputs = [protos.tensor_id(name) for name in source.outputs] or _unread(graph_def)
    if not outputs:
        raise StagecutError(
            "empty_model",
            "The graph has no result that nothing reads. Name its outputs (--output).",
        )
    graph_def = protos.prune(graph_def, outputs)
    inputs = [Port(node.name, node.name) for node in graph_def.node if node.op == "Placeholder"]
    guessed = f"The outputs are taken to be {name_some(outputs)}, which nothing else reads."
    notes = (
        () if source.outputs or len(outputs) == 1 else (f"{guessed} Name others with --output.",)
    )
    ports = [Port(name, name) for name in outputs]
    return Loaded(graph_def, inputs, ports, find_blockers(graph_def), notes=notes)


def _unread(graph_def: Any) -> list[str]:
    read = {protos.node_name(reference) for node in graph_def.node for reference in node.input}
    by_name = {node.name: node for node in graph_def.node}

    def is_leftover(node: Any) -> bool:
        """Loops and conditionals leave unused exits and pivots behind."""
        feeder = by_name.get(protos.node_name(node.input[0])) if node.input else None
        leftover_source = feeder is not None and feeder.op in ("Switch", "Const")
        return node.op == "Exit" or (node.op == "Identity" and leftover_source)

    candidates = [n for n in graph_def.node if n.name not in read and n.op not in _NEVER_OUTPUTS]
    return [node.name for node in candidates if not is_leftover(node)] or [
        node.name for node in candidates
    ]


def _result_type(node: Any) -> Any:
    for key in ("output_types", "component_types", "Tout"):
        if key in node.attr and node.attr[key].list.type:
            return node.attr[key].list.type[0]
    typed = (key for key in ("DstT", "dtype", "T") if key in node.attr)
    return next((node.attr[key].type for key in typed), tf.float32)
