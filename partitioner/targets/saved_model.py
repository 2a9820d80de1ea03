"""Writes a frozen graph as a SavedModel, the one form from which LiteRT's converter keeps the names
of inputs and outputs. `tf.saved_model.save` would trace and copy the graph twice more."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from partitioner.targets.tracing import Frozen

SIGNATURE = "serving_default"


def save(frozen: Frozen, names: dict[str, list[str]], folder: Path) -> Any:
    """The large weights go into its checkpoint. Gives the graph that it holds."""
    model = SavedModel(saved_model_schema_version=1)
    meta = model.meta_graphs.add()
    meta.meta_info_def.tags.append(tf.saved_model.SERVING)
    meta.graph_def.versions.CopyFrom(frozen.graph_def.versions)
    meta.graph_def.library.CopyFrom(frozen.graph_def.library)
    nodes = {node.name: node for node in frozen.graph_def.node}
    meta.graph_def.node.extend(node for name, node in nodes.items() if name not in frozen.weights)
    if weights := [nodes[name] for name in frozen.weights if name in nodes]:
        _add_variables(meta, weights)
        _write_checkpoint(frozen, folder / "variables")
    signature = meta.signature_def[SIGNATURE]
    for name, tensor in zip(names["inputs"], frozen.inputs, strict=True):
        attributes, port = nodes[tensor.removesuffix(":0")].attr, signature.inputs[name]
        port.name, port.dtype = tensor, attributes["dtype"].type
        port.tensor_shape.CopyFrom(attributes["shape"].shape)
    for name, tensor in zip(names["outputs"], frozen.outputs, strict=True):
        signature.outputs[name].name = tensor
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return meta.graph_def


def _add_variables(meta: Any, placeholders: list[Any]) -> None:
    """Each placeholder becomes the reading of a variable, which is restored by its name."""
    with tf.Graph().as_default() as graph:
        path, restoring = tf.compat.v1.placeholder(tf.string, (), "stagecut/checkpoint"), []
        for node in placeholders:
            dtype, shape = tf.as_dtype(node.attr["dtype"].type), node.attr["shape"].shape
            with tf.name_scope("stagecut/"):
                handle = tf.raw_ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=node.name)
                (value,) = tf.raw_ops.RestoreV2(
                    prefix=path, tensor_names=[node.name], shape_and_slices=[""], dtypes=[dtype]
                )
                restoring.append(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
            tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype, name=node.name)
        meta.saver_def.restore_op_name = tf.group(restoring, name="stagecut/restore").name
    meta.saver_def.filename_tensor_name = path.name
    meta.graph_def.node.extend(graph.as_graph_def().node)


def _write_checkpoint(frozen: Frozen, folder: Path) -> None:
    """One weight at a time, so that they are never all in memory."""
    parts = [str(folder / f"part_{number}") for number in range(len(frozen.weights))]
    for part, (name, read) in zip(parts, frozen.weights.items(), strict=True):
        tf.raw_ops.SaveV2(prefix=part, tensor_names=[name], shape_and_slices=[""], tensors=[read()])
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=str(folder / "variables")
    )
