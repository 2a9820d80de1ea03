"""Reading and walking GraphDefs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.framework.function_pb2 import FunctionDef

from partitioner.formats.base import damaged
from partitioner.graph.graph import Shape

# The tag before a node's op and before a SavedModel's graph. Text holds no such control character,
# while a binary file's first bytes are lengths and names, which can look like any text.
_SECOND_FIELD = b"\x12"


def parse(proto: Any, path: Path, name: str, kind: str) -> Any:
    content = path.read_bytes()
    try:
        if _SECOND_FIELD in content:
            proto.ParseFromString(content)
        else:
            text_format.Parse(content.decode("utf-8-sig"), proto, allow_unknown_field=True)
    except (message.DecodeError, text_format.ParseError, ValueError) as error:
        raise damaged(name, kind, error) from None
    return proto


def node_name(reference: str) -> str:
    return reference.lstrip("^").split(":")[0]


def tensor_id(reference: str) -> str:
    """`node` for a first output, `node:1` for later ones, `^node` for having run."""
    return reference.removesuffix(":0")


def output_name(tensor: str) -> str:
    """A tensor's id as TensorFlow takes it, for which a bare name means the op."""
    return tensor if ":" in tensor else f"{tensor}:0"


def as_shape(shape: Any) -> Shape | None:
    return None if shape.rank is None else tuple(shape.as_list())


def declared_shape(placeholder: Any, graph_def: Any) -> Shape | None:
    if "shape" not in placeholder.attr:
        return None
    shape = as_shape(tf.TensorShape(placeholder.attr["shape"].shape))
    # Old graphs wrote "any shape" as a scalar's.
    return None if shape == () and graph_def.versions.producer < 22 else shape


def prune(graph_def: Any, roots: Iterable[str]) -> Any:
    """The nodes that `roots` need, with the functions that those call."""
    by_name = {node.name: node for node in graph_def.node}
    kept: set[str] = set()
    pending = [node_name(root) for root in roots]
    while pending:
        name = pending.pop()
        if name not in kept and name in by_name:
            kept.add(name)
            pending += map(node_name, by_name[name].input)
    return assemble([node for node in graph_def.node if node.name in kept], graph_def)


def assemble(nodes: list[Any], origin: Any) -> Any:
    graph_def = tf.compat.v1.GraphDef(versions=origin.versions)
    graph_def.node.extend(nodes)
    graph_def.library.function.extend(called_functions(nodes, functions_of(origin)))
    for node in all_nodes(graph_def):
        # Placement and colocation speak of the author's machine, and of nodes that may be gone.
        node.device = ""
        for key in ("_class", "_output_shapes"):
            if key in node.attr:
                del node.attr[key]
    return graph_def


def all_nodes(graph_def: Any) -> Iterator[Any]:
    """Those of its functions too."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def functions_of(graph_def: Any) -> dict[str, FunctionDef]:
    return {function.signature.name: function for function in graph_def.library.function}


def called_functions(nodes: Iterable[Any], functions: dict[str, FunctionDef]) -> list[Any]:
    called: dict[str, FunctionDef] = {}
    pending = list(nodes) if functions else []
    while pending:
        for name in _function_names(pending.pop()):
            if name in functions and name not in called:
                called[name] = functions[name]
                pending += functions[name].node_def
    return list(called.values())


def _function_names(node: Any) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func.name
        elif value.HasField("list"):
            yield from (function.name for function in value.list.func)


def placeholder(name: str, dtype: Any, shape: Any) -> Any:
    node = tf.compat.v1.NodeDef(name=name, op="Placeholder")
    node.attr["dtype"].type = tf.as_dtype(dtype).as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return node


def constant(name: str, value: Any, inputs: Iterable[str] = ()) -> Any:
    node = tf.compat.v1.NodeDef(name=name, op="Const", input=list(inputs))
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    node.attr["dtype"].type = node.attr["value"].tensor.dtype
    return node


def identity(name: str, source: str, dtype: Any) -> Any:
    node = tf.compat.v1.NodeDef(name=name, op="Identity", input=[source])
    node.attr["T"].type = tf.as_dtype(dtype).as_datatype_enum
    return node
