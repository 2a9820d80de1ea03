"""A frozen GraphDef, which names neither its inputs nor its outputs."""

from typing import Any

import tensorflow as tf

from partitioner.errors import StagecutError
from partitioner.formats.base import Source
from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.inputs import make_input, named_by_user, unfed_notes
from partitioner.formats.tfgraph.loaded import Loaded
from partitioner.formats.tfgraph.original import Original
from partitioner.formats.tfgraph.vetting import OLD_VARIABLES, find_blockers
from partitioner.graph.graph import Port
from partitioner.wording import name_some, suggest

_NEVER_OUTPUTS = (
    *("NoOp", "Const", "Placeholder", "PlaceholderWithDefault", "Assert", "Assign", "VarHandleOp"),
    *("AssignVariableOp", "SaveV2", "RestoreV2", "Switch", *OLD_VARIABLES),
)
_REMEDY = (
    "Export the model without it, or make its result an input (`input_shapes`) and "
    "name the outputs (`outputs`)."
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
    constants = _unread_constants(graph_def)
    shaped, named = set(map(protos.node_name, source.input_shapes)), named_by_user(source)
    for node in graph_def.node:
        # Samples may hold other arrays too, such as labels that are named like the output.
        if node.name in shaped or (node.name in named and node.op == "PlaceholderWithDefault"):
            make_input(node, graph_def, source)
    outputs = [protos.tensor_id(name) for name in source.outputs] or _unread(graph_def)
    if not outputs:
        raise StagecutError(
            "empty_model",
            "The graph has no result that nothing reads. Name its outputs (`outputs`).",
        )
    notes = [] if source.outputs else _guessed_outputs_notes(outputs, constants)
    graph_def = protos.prune(graph_def, outputs)
    inputs = [node.name for node in graph_def.node if node.op == "Placeholder"]
    blockers = find_blockers(graph_def, _REMEDY)
    original = Original(
        "the file's own graph in a TensorFlow session",
        graph_def,
        {name: name for name in inputs},
        {name: name for name in outputs},
    )
    return Loaded(
        graph_def,
        [Port(name, name) for name in inputs],
        [Port(name, name) for name in outputs],
        blockers,
        None if blockers else original,
        notes=(*notes, *unfed_notes(graph_def, inputs)),
    )


def _guessed_outputs_notes(outputs: list[str], constants: set[str]) -> list[str]:
    notes = []
    if len(outputs) > 1:
        notes.append(
            f"The outputs are taken to be {name_some(outputs)}, which nothing else reads. Name "
            "others with `outputs`."
        )
    if left_out := sorted(constants - set(outputs)):
        notes.append(
            f"Constants that nothing reads are left out: {name_some(left_out, 3)}. To keep one, "
            "name all outputs with `outputs`."
        )
    return notes


def _unread_constants(graph_def: Any) -> set[str]:
    stored = {node.name for node in graph_def.node if node.op == "Const" and not node.input}
    renamed = {n.name for n in graph_def.node if n.op == "Identity" and set(n.input) <= stored}
    return (stored | renamed) - _read_nodes(graph_def)


def _read_nodes(graph_def: Any) -> set[str]:
    return {protos.node_name(reference) for node in graph_def.node for reference in node.input}


def _unread(graph_def: Any) -> list[str]:
    read = _read_nodes(graph_def)
    by_name = {node.name: node for node in graph_def.node}

    def is_leftover(node: Any) -> bool:
        """Loops and conditionals leave unused exits and pivots behind."""
        feeder = by_name.get(protos.node_name(node.input[0])) if node.input else None
        leftover_source = feeder is not None and feeder.op in ("Switch", "Const")
        return node.op == "Exit" or (node.op == "Identity" and leftover_source)

    candidates = [n for n in graph_def.node if n.name not in read and n.op not in _NEVER_OUTPUTS]
    results = [node for node in candidates if not is_leftover(node)]
    return [node.name for node in results or candidates]
