"""One signature of a SavedModel, frozen.

tf.saved_model.load would run whatever initializers the file brings. Here only the restore op
runs, and only after the same vetting as the model itself.
"""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.protobuf import saved_model_pb2

from partitioner.errors import StagecutError
from partitioner.formats.archives import child_named
from partitioner.formats.base import Source, damaged
from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.freezing import freeze
from partitioner.formats.tfgraph.inputs import PLACEHOLDERS, make_input, named_by_user, unfed_notes
from partitioner.formats.tfgraph.loaded import Loaded
from partitioner.formats.tfgraph.original import Checkpoint, Original
from partitioner.formats.tfgraph.session import cpu_config, open_session
from partitioner.formats.tfgraph.vetting import OLD_VARIABLES, READS_VARIABLES, find_blockers
from partitioner.graph.graph import Port
from partitioner.wording import name_some

_VARIABLE_OPS = (*READS_VARIABLES, *OLD_VARIABLES, "DisableCopyOnRead")
_RESTORING_OPS = (*_VARIABLE_OPS, "RestoreV2", "Assign", "AssignVariableOp")
_REMEDY = "Do that step outside the model, and export the rest with its result as an input."


def load_saved_model(source: Source) -> Loaded:
    saved = protos.parse(saved_model_pb2.SavedModel(), source.path, source.name, "a SavedModel")
    if not saved.meta_graphs:
        raise damaged(source.name, "a SavedModel", "it holds no graph")
    serving = (graph for graph in saved.meta_graphs if "serve" in graph.meta_info_def.tags)
    meta = next(serving, saved.meta_graphs[0])
    names = tuple(sorted(name for name in meta.signature_def if not name.startswith("__")))
    signature = meta.signature_def[_choose(names, source)]
    inputs, outputs = (
        [Port(name, protos.tensor_id(side[name].name)) for name in sorted(side)]
        for side in (signature.inputs, signature.outputs)
    )
    if not all(port.tensor for port in (*inputs, *outputs)):
        raise StagecutError(
            "unsupported_input",
            "The signature has sparse or ragged tensors, which cannot cross a pipeline. Export "
            "the model with dense ones.",
        )
    _feed_inputs(meta.graph_def, signature)
    inputs += _further_inputs(meta.graph_def, inputs, outputs, source)
    roots = [port.tensor for port in (*inputs, *outputs)]
    graph_def = protos.prune(meta.graph_def, roots)
    notes = tuple(unfed_notes(graph_def, {protos.node_name(port.tensor) for port in inputs}))
    if blockers := find_blockers(graph_def, _REMEDY, _VARIABLE_OPS):
        return Loaded(graph_def, inputs, outputs, blockers, None, names, notes)
    checkpoint, values = _restore(meta, graph_def, source)
    frozen, frozen_inputs, frozen_outputs = freeze(graph_def, values, inputs, outputs)
    blockers = find_blockers(frozen, _REMEDY)
    original = Original(
        "the SavedModel's own signature and variables in a TensorFlow session",
        protos.prune(meta.graph_def, [*roots, *(_restore_roots(meta) if checkpoint else ())]),
        _own_names(frozen_inputs, inputs),
        _own_names(frozen_outputs, outputs),
        checkpoint,
    )
    runnable = None if blockers else original
    return Loaded(frozen, frozen_inputs, frozen_outputs, blockers, runnable, names, notes)


def _own_names(frozen: list[Port], declared: list[Port]) -> dict[str, str]:
    return {ours.tensor: theirs.tensor for ours, theirs in zip(frozen, declared, strict=True)}


def _choose(names: tuple[str, ...], source: Source) -> str:
    if not names:
        raise StagecutError(
            "signature_needed",
            "The SavedModel has no signature. Export it again with model.export, or pass "
            "signatures= to tf.saved_model.save.",
        )
    default = "serving_default" if "serving_default" in names else names[0]
    if (source.signature or default) not in names:
        raise StagecutError(
            "signature_needed",
            f"The SavedModel has no signature '{source.signature}'. Choose {name_some(names, 20)}.",
            {"signatures": list(names)},
        )
    return source.signature or default


def _feed_inputs(graph_def: Any, signature: Any) -> None:
    """A signature may feed any node, not only a placeholder."""
    fed = {protos.node_name(info.name): info for info in signature.inputs.values()}
    for node in graph_def.node:
        if node.name in fed and node.op != "Placeholder":
            info = fed[node.name]
            node.CopyFrom(protos.placeholder(node.name, info.dtype, info.tensor_shape))


def _further_inputs(
    graph_def: Any, inputs: list[Port], outputs: list[Port], source: Source
) -> list[Port]:
    """Placeholders that the signature leaves out, and that the user gives a shape or sample for."""
    declared = {name for port in inputs for name in (port.name, protos.node_name(port.tensor))}
    named = named_by_user(source) - declared
    nodes = [node for node in graph_def.node if node.name in named and node.op in PLACEHOLDERS]
    if not nodes:
        return []
    needed = {node.name for node in protos.prune(graph_def, [p.tensor for p in outputs]).node}
    nodes = [node for node in nodes if node.name in needed]
    for node in nodes:
        make_input(node, graph_def, source)
    return [Port(node.name, node.name) for node in nodes]


def _restore_roots(meta: Any) -> list[str]:
    return [meta.saver_def.restore_op_name, meta.saver_def.filename_tensor_name]


def _restore(
    meta: Any, graph_def: Any, source: Source
) -> tuple[Checkpoint | None, dict[str, NDArray[Any]]]:
    """The vetted checkpoint, and the values of the variables that `graph_def` reads."""
    variables = [n for n in graph_def.node if n.op in ("VarHandleOp", *OLD_VARIABLES)]
    if not variables:
        return None, {}
    restoring = protos.prune(meta.graph_def, [*_restore_roots(meta), *(n.name for n in variables)])
    if blockers := find_blockers(restoring, _REMEDY, _RESTORING_OPS):
        raise StagecutError(
            "unsafe_file",
            f"'{source.name}' was refused because restoring its variables does more. "
            f"{blockers[0].detail}",
        )
    checkpoint = Checkpoint(meta.saver_def, _checkpoint_prefix(source))
    try:
        with open_session(restoring, cpu_config()) as session:
            checkpoint.restore(session)
            reads = {node.name: _read(session.graph, node) for node in variables}
            return checkpoint, dict(session.run(reads))
    except tf.errors.ResourceExhaustedError:
        raise
    except (tf.errors.OpError, ValueError, KeyError, TypeError) as error:
        raise damaged(source.name, "a SavedModel", error) from None


def _read(graph: Any, variable: Any) -> Any:
    handle = graph.get_operation_by_name(variable.name).outputs[0]
    if variable.op in OLD_VARIABLES:
        return handle
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=variable.attr["dtype"].type)


def _checkpoint_prefix(source: Source) -> Path:
    folder = child_named(source.path.parent, "variables")
    if folder is None or child_named(folder, "variables.index") is None:
        raise StagecutError(
            "weights_needed",
            f"'{source.name}' is a SavedModel without its variables folder, which holds the "
            "weights. Give the whole SavedModel, as a folder or a zip.",
        )
    # TensorFlow wants lower-case names, and reads characters such as [ in a path as a pattern.
    plain = Path(tempfile.mkdtemp())
    for path in folder.iterdir():
        (plain / path.name.lower()).symlink_to(path.resolve())
    return plain / "variables"
