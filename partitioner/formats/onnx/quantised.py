"""Keeps the integer kernels of a QDQ model on both sides of a cut.

ONNX Runtime runs DequantizeLinear -> operator -> QuantizeLinear as one integer kernel, which rounds
otherwise than the three would. With int8 on x86 it does so only where it also sees each
QuantizeLinear feed a single use of a DequantizeLinear. A cut takes half of such a pattern away. A
round trip at the boundary, which changes no value, gives it back.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx

from partitioner.formats.onnx.nodes import Functions, with_inner
from partitioner.formats.operators import Operator
from partitioner.graph.graph import Tensor

_QUANTISE, _DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
_INTEGER_KERNELS = re.compile("[Qq]uantize|QLinear|Integer|NBits|Bnb4|^Q[A-Z]")


def is_quantised(operators: Iterable[Operator], functions: Functions) -> bool:
    """Such a model rounds otherwise if the runtime may not fuse it, or pack its weights."""
    nodes = (node for operator in operators for node in with_inner(operator.native, functions))
    return any(_INTEGER_KERNELS.search(node.op_type) for node in nodes)


class RoundTrips:
    def __init__(
        self,
        operators: Sequence[Operator],
        outputs: Collection[str],
        tensors: Mapping[str, Tensor],
        is_constant: Callable[[str], bool],
    ) -> None:
        uses = Counter([*outputs, *(key for operator in operators for key in operator.reads)])
        writers = {key: operator for operator in operators for key in operator.writes}
        # The operators whose results need a round trip where they enter or leave a stage.
        self._entering: dict[str, Operator] = {}
        self._leaving: dict[str, Operator] = {}
        for dequantise in operators:
            if not _has_fixed_range(dequantise, _DEQUANTISE, is_constant):
                continue
            integers, floats = dequantise.reads[0], dequantise.writes[0]
            if is_constant(integers) or integers not in tensors:
                continue
            dtype, quantise = tensors[integers].dtype, writers.get(integers)
            is_pair = dtype == "int8" and uses[integers] == uses[floats] == 1
            if is_pair and quantise and _has_fixed_range(quantise, _QUANTISE, is_constant):
                self._leaving |= {integers: quantise, floats: dequantise}
            elif dtype == "uint8":
                self._entering[floats] = dequantise
        self._entering |= self._leaving

    def writers(self, entering: Iterable[str]) -> list[Operator]:
        """The operators whose scales and zero points a stage with these inputs needs."""
        return [self._entering[key] for key in entering if key in self._entering]

    def added(self, nodes: Iterable[Any], entering: Iterable[str], leaving: Iterable[str]) -> Any:
        """The nodes, with a round trip before each use and after each writer that needs one."""
        entering = self._entering.keys() & set(entering)
        leaving = self._leaving.keys() & set(leaving)
        result, entered = [], set()
        for original in nodes:
            if entering.isdisjoint(original.input) and leaving.isdisjoint(original.output):
                result.append(original)
                continue
            node = onnx.NodeProto()
            node.CopyFrom(original)
            for index, key in enumerate(original.input):
                if key in entering:
                    node.input[index] = f"{key}/entered"
                    if key not in entered:
                        result += _round_trip(self._entering[key].native, key, node.input[index])
                        entered.add(key)
            result.append(node)
            for index, key in enumerate(original.output):
                if key in leaving:
                    node.output[index] = f"{key}/leaving"
                    result += _round_trip(original, node.output[index], key, leaves=True)
        return result


def _has_fixed_range(operator: Operator, op: str, is_constant: Callable[[str], bool]) -> bool:
    """It has a scale and a zero point, and both are stored."""
    ranges = operator.reads[1:]
    return operator.op == op and len(ranges) == 2 and all(map(is_constant, ranges))


def _round_trip(writer: Any, source: str, result: str, leaves: bool = False) -> list[Any]:
    """Nodes that give back what `writer` wrote. The optimiser does not see through the Sum."""
    if writer.op_type == _QUANTISE:
        ops = [_DEQUANTISE, "Sum", _QUANTISE]
    else:
        ops = ["Sum"] if leaves else [_QUANTISE, _DEQUANTISE]
    layout = {a.name: a.i for a in writer.attribute if a.name in ("axis", "block_size")}
    names = [f"{result}/round_trip_{number}" for number in range(len(ops))]
    return [
        onnx.helper.make_node(op, [read], [written], name)
        if op == "Sum"
        else onnx.helper.make_node(
            op, [read, *writer.input[1:]], [written], name, domain=writer.domain, **layout
        )
        for op, name, read, written in zip(
            ops, names, [source, *names[:-1]], [*names[:-1], result], strict=True
        )
    ]
