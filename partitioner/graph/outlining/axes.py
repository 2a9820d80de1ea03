"""Follows the names of the inputs' open axes through the graph.

A graph stores no constants, such as a reshape's target, so each rule rests on the example's sizes.
Where those could mislead, as when two axes have one size, an axis gets no name.
"""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from partitioner.graph.outlining.kinds import Kinds

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Node, Tensor

Names = tuple[str | None, ...]
Sizes = tuple[int, ...]
# A tensor that is read, and its names.
Named = tuple["Tensor", Names]

BATCH = "batch"
_facts = attrgetter("shape", "example", "dtype")
_RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze", "expanddims")
_TURNS = ("transpose", "permute", "swapaxes", "moveaxis")
_KEEPS = re.compile(r"cast|identityn?|stopgradient|.*dropout.*")
_REDUCES = re.compile(r"reduce.*|mean|sum|max|min|prod|all|any|arg(max|min)")
_MOVES = re.compile(r"concat.*|splitv?|.*slice|.*pad.*|cropping\dd|upsampling\dd")


class _Call(NamedTuple):
    node: "Node"
    op: str
    kind: str
    given: list[Named]
    is_layer: bool


def name_dimensions(graph: "Graph", kinds: Kinds) -> dict[str, Names]:
    """For the tensors that have any name."""
    found = _of_inputs(graph)
    tensors, has_layers = graph.tensors, graph.traits.trains
    # Layers repeat, and so do the questions.
    answers: dict[object, Names] = {}
    for node, op, kind in zip(graph.operations, kinds.ops, kinds.kinds, strict=True):
        reads = node.reads
        if kind == "shape" and op != "cast":
            continue
        asked = [(found.get(key), _facts(tensors[key])) for key in reads]
        settings = repr([*map(node.attrs.get, ("perm", "axis"))]) if node.attrs else ""
        for index, made in enumerate(node.outputs):
            question = (op, kind, index > 0, _facts(made), settings, *asked)
            if (names := answers.get(question)) is None:
                given = [(tensors[k], found.get(k) or _blank(tensors[k])) for k in reads]
                call = _Call(node, op, kind, given, has_layers)
                names = answers[question] = _of_output(call, made)
            if names:
                found[made.id] = names
    return found


def _of_inputs(graph: "Graph") -> dict[str, Names]:
    own = {name for names in graph.dimensions.values() for name in names if name}
    short = {name: re.sub("_len(gth)?$", "", name) for name in own}
    if len(set(short.values())) < len(own):
        short = {name: name for name in own}
    found = {}
    for port in graph.inputs:
        shape, given = graph.tensors[port.tensor].shape or (), graph.dimensions.get(port.tensor, ())
        names = [short.get(name or "") for name in given] or [None] * len(shape)
        batch = graph.batch_axis(port)
        if batch is not None and batch < len(shape) and shape[batch] is None:
            names[batch] = BATCH
        if any(names):
            found[port.tensor] = tuple(names)
    return found


def _sizes(tensor: "Tensor") -> Sizes:
    return tensor.example or ()


def _blank(tensor: "Tensor") -> Names:
    return (None,) * len(_sizes(tensor))


def _open_axes(tensor: "Tensor") -> list[int]:
    shape = tensor.shape or ()
    if len(shape) != len(_sizes(tensor)):
        return list(range(len(_sizes(tensor))))
    return [axis for axis, size in enumerate(shape) if size is None]


def _of_output(call: _Call, made: "Tensor") -> Names:
    """Empty where no axis has a name."""
    if not (call.given and made.example) or any(len(n) != len(_sizes(t)) for t, n in call.given):
        return ()
    names = _by_rule(call, made) or _blank(made)
    if not names[0] and _keeps_batch(call, made):
        names = (BATCH, *names[1:])
    open_axes = _open_axes(made)
    names = tuple(name if axis in open_axes else None for axis, name in enumerate(names))
    return names if any(names) and len(names) == len(made.example) else ()


def _keeps_batch(call: _Call, made: "Tensor") -> bool:
    """A Keras layer does, unless it only moves values, or is unknown and has other open axes."""
    first, names = call.given[0]
    if not call.is_layer or names[:1] != (BATCH,) or _sizes(made)[0] != _sizes(first)[0]:
        return False
    if call.kind == "layout" or _REDUCES.fullmatch(call.op):
        return False
    return call.kind != "other" or _open_axes(first) == [0]


def _by_rule(call: _Call, made: "Tensor") -> Names:
    node, op, kind, given, is_layer = call
    (first, names), sizes = given[0], _sizes(made)
    if op in _RESHAPES:
        return _reshaped(first, names, made)
    if op in _TURNS:
        return _turned(_sizes(first), names, sizes, node.attrs.get("perm"))
    if kind == "embedding":
        is_by_row = sizes[:-1] == _sizes(first) and not node.attrs.get("axis")
        return (*names, None) if is_by_row else ()
    if op == "matmul" and len(given) == 2:
        return _multiplied(given, sizes)
    if "matmul" in op and len(given) == 2:  # either side may be turned first
        return (*_broadcast(given, sizes)[:-2], None, None) if len(sizes) > 2 else ()
    if op.endswith("attention") or op == "rotaryembedding":
        is_result = made is node.outputs[0] and len(sizes) == len(names)
        return (*_kept(first, names, made)[:-1], None) if is_result else ()
    if kind == "matrix":
        is_plain = len(given) == 1 and (is_layer or "einsum" not in op)
        return (*names[:-1], None) if is_plain and sizes[:-1] == _sizes(first)[:-1] else ()
    # ONNX's `Sum` and `Max` join several tensors, where TensorFlow's reduce one.
    joins = op in ("sum", "max", "min") and sum(t.dtype == made.dtype for t, _ in given) > 1
    if _REDUCES.fullmatch(op) and not joins:
        return _reduced(first, names, made)
    if _MOVES.fullmatch(op):
        # Whatever leaves the example as it is, or is told by how much, may resize other inputs.
        if sizes == _sizes(first) or (len(given) > 1 and "pad" in op):
            names = tuple(name if name == BATCH else None for name in names)
        return _unchanged((first, names), made, node.attrs.get("axis") if "concat" in op else None)
    if kind in ("convolution", "pooling") or (kind == "recurrent" and is_layer):
        return _unchanged(given[0], made, None)
    if kind in ("activation", "normalisation", "arithmetic", "attention") or _KEEPS.fullmatch(op):
        return () if "einsum" in op or op in ("gemm", "dot") else _broadcast(given, sizes)
    return ()


def _kept(source: "Tensor", names: Names, made: "Tensor") -> Names:
    pairs = zip(names, _sizes(source), _sizes(made), strict=True)
    return tuple(name if before == after else None for name, before, after in pairs)


def _unchanged(given: Named, made: "Tensor", changed_axis: object) -> Names:
    """For operators that resize some axes. An axis of 1 may be one of them, unless it is first."""
    source, names = given
    sizes = _sizes(made)
    if len(sizes) != len(names):
        return ()
    changed = changed_axis % len(sizes) if isinstance(changed_axis, int) else None
    return tuple(
        name if axis != changed and (sizes[axis] > 1 or (axis, name) == (0, BATCH)) else None
        for axis, name in enumerate(_kept(source, names, made))
    )


def _reduced(source: "Tensor", names: Names, made: "Tensor") -> Names:
    before, after = _sizes(source), _sizes(made)
    if len(before) == len(after):
        return _unchanged((source, names), made, None)
    keeps_batch = names[:1] == (BATCH,) and before[0] == after[0] and before[0] not in before[1:]
    return (BATCH, *_blank(made)[1:]) if keeps_batch else ()


def _broadcast(given: Sequence[Named], sizes: Sizes) -> Names:
    """Operands line up at their last axes, and must agree."""
    if all(len(own) != len(sizes) for _, own in given):
        return ()
    names = []
    for axis in range(-len(sizes), 0):
        offered = {
            own[axis]
            for tensor, own in given
            if len(own) >= -axis and own[axis] and _sizes(tensor)[axis] == sizes[axis]
        }
        names.append(offered.pop() if len(offered) == 1 else None)
    return tuple(names)


def _multiplied(given: list[Named], sizes: Sizes) -> Names:
    (left, rows), (right, columns) = given
    # TensorFlow's product of two matrices may turn them first.
    if min(len(rows), len(columns)) < 2 or len(sizes) < 3:
        return ()
    if (_sizes(left)[-2], _sizes(right)[-1]) != sizes[-2:]:
        return ()
    return (*_broadcast(given, sizes)[:-2], rows[-2], columns[-1])


def _turned(before: Sizes, names: Names, after: Sizes, perm: Sequence[int] | None) -> Names:
    if perm and sorted(perm) == list(range(len(names))):
        return tuple(names[axis] for axis in perm)
    return tuple(names[before.index(size)] if before.count(size) == 1 else None for size in after)


def _reshaped(source: "Tensor", names: Names, made: "Tensor") -> Names:
    before, after = _sizes(source), _sizes(made)
    result = list(_blank(made))
    was_open, is_open = _open_axes(source), _open_axes(made)
    if [before[axis] for axis in was_open] == [after[axis] for axis in is_open]:
        for old, new in zip(was_open, is_open, strict=True):
            result[new] = names[old]
        return tuple(result)
    same = 0
    while same < min(len(before), len(after)) and before[same] == after[same]:
        same += 1
    # An open axis of 1 could have merged with any other, or be any of several that follow.
    is_lost = any(before[axis] == 1 for axis in was_open if axis >= same or axis not in is_open)
    is_lost |= 0 < same < len(after) and after[same - 1] == after[same] == 1 and same in is_open
    return () if is_lost else (*names[:same], *result[same:])
