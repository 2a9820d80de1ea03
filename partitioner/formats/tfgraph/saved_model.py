"""One signature of a SavedModel, frozen.

tf.saved_model.load would run whatever initializers the file brings. Here only the restore op
runs, and only after the same vetting as the model itself.
"""

import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from partitioner.errors import StagecutError
from partitioner.formats.archives import child_named
from partitioner.formats.base import Source, damaged, unsafe
from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.loaded import Loaded
from partitioner.formats.tfgraph.vetting import OLD_VARIABLES, READS_VARIABLES, find_blockers
from partitioner.graph.graph import Port
from partitioner.graph.naming import NamePool
from partitioner.wording import name_some

_VARIABLE_OPS = (*READS_VARIABLES, *OLD_VARIABLES, "DisableCopyOnRead")
_RESTORING_OPS = (*_VARIABLE_OPS, "RestoreV2", "Assign", "AssignVariableOp")
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2", "If", "StatelessIf")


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
    graph_def = protos.prune(meta.graph_def, [port.tensor for port in (*inputs, *outputs)])
    if blockers := find_blockers(graph_def, _VARIABLE_OPS):
        return Loaded(graph_def, inputs, outputs, blockers, names)
    values = _restore(meta, graph_def, source)
    graph_def, inputs, outputs = _freeze(graph_def, values, inputs, outputs)
    return Loaded(graph_def, inputs, outputs, find_blockers(graph_def), names)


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


def _restore(meta: Any, graph_def: Any, source: Source) -> dict[str, Any]:
    variables = [n for n in graph_def.node if n.op in ("VarHandleOp", *OLD_VARIABLES)]
    if not variables:
        return {}
    saver = meta.saver_def
    roots = [saver.restore_op_name, saver.filename_tensor_name, *(n.name for n in variables)]
    restoring = protos.prune(meta.graph_def, roots)
    if blockers := find_blockers(restoring, _RESTORING_OPS):
        raise unsafe(source.name, f"restoring its variables does more: {blockers[0].detail}")
    prefix = _checkpoint_prefix(source)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        try:
            tf.graph_util.import_graph_def(restoring, name="")
            session.run(saver.restore_op_name, {saver.filename_tensor_name: str(prefix)})
            reads = {}
            for node in variables:
                reads[node.name] = handle = graph.get_operation_by_name(node.name).outputs[0]
                if node.op == "VarHandleOp":
                    dtype = node.attr["dtype"].type
                    reads[node.name] = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            return dict(session.run(reads))
        except tf.errors.ResourceExhaustedError:
            raise
        except (tf.errors.OpError, ValueError, KeyError, TypeError) as error:
            raise damaged(source.name, "a SavedModel", error) from None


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


def _freeze(
    graph_def: Any, values: dict[str, Any], inputs: list[Port], outputs: list[Port]
) -> tuple[Any, list[Port], list[Port]]:
    by_name = {node.name: node for node in graph_def.node}
    for node in graph_def.node:
        if node.op in OLD_VARIABLES:
            node.CopyFrom(protos.constant(node.name, values.pop(node.name)))
    variables = {name: tf.Variable(value) for name, value in values.items()}
    specs = [
        tf.TensorSpec(attrs["shape"].shape if "shape" in attrs else None, attrs["dtype"].type)
        for attrs in (by_name[protos.node_name(port.tensor)].attr for port in inputs)
    ]

    def compute(*fed: Any) -> Any:
        mapped = {name: variable.handle for name, variable in variables.items()}
        mapped = {name: tf.compat.v1.get_default_graph().capture(h) for name, h in mapped.items()}
        mapped.update(zip((port.tensor for port in inputs), fed, strict=True))
        wanted = [port.tensor if ":" in port.tensor else f"{port.tensor}:0" for port in outputs]
        return tf.graph_util.import_graph_def(graph_def, mapped, wanted, name="")

    function = tf.compat.v1.wrap_function(compute, specs)
    function.graph.variables = list(variables.values())
    frozen = convert_variables_to_constants_v2(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    result = frozen.graph.as_graph_def()
    renamed = _tidy(result)

    def ports(declared: list[Port], tensors: list[Any]) -> list[Port]:
        pairs = zip(declared, tensors, strict=True)
        return [Port(port.name, renamed(protos.tensor_id(t.name))) for port, t in pairs]

    inputs, outputs = ports(inputs, frozen.inputs), ports(outputs, frozen.outputs)
    return protos.prune(result, [port.tensor for port in (*inputs, *outputs)]), inputs, outputs


def _tidy(graph_def: Any) -> Any:
    """Remove what inlining leaves behind. Returns the function that renames a reference."""
    by_name = {node.name: node for node in graph_def.node}
    names = NamePool()
    short = {name: names.take(_without_call_scopes(name)) for name in by_name}

    def data_source(reference: str) -> str:
        node = by_name[protos.node_name(reference)]
        while node.op == "Identity" and node.name.startswith("Func/"):
            reference = node.input[0]
            node = by_name[protos.node_name(reference)]
        return reference

    def real_controls(references: list[str]) -> list[str]:
        """Gathering no-ops only ordered variable reads; checks behind them must still run."""
        kept = [ref for ref in references if by_name[ref[1:]].op != "NoOp"]
        pending, seen = [ref for ref in references if ref not in kept], set(references)
        while pending:
            for reference in by_name[pending.pop()[1:]].input:
                op = by_name[protos.node_name(reference)].op
                if reference not in seen and (op == "NoOp" or op in _CHECKS):
                    seen.add(reference)
                    (pending if op == "NoOp" else kept).append(reference)
        return kept

    def renamed(reference: str) -> str:
        name = protos.node_name(reference)
        return reference.replace(name, short[name], 1)

    rewired = {
        node.name: [data_source(ref) for ref in node.input if not ref.startswith("^")]
        + real_controls([ref for ref in node.input if ref.startswith("^")])
        for node in graph_def.node
    }
    for node in graph_def.node:
        node.input[:] = map(renamed, rewired[node.name])
        node.name = short[node.name]
    return renamed


def _without_call_scopes(name: str) -> str:
    *scopes, last = name.split("/")
    return "/".join([*(scope for scope in scopes if "PartitionedCall" not in scope), last])
