"""What the operator-level formats share: constants travel with their users, regions stay whole."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from partitioner import limits
from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.graph.examples import Sizes
from partitioner.graph.graph import EXPORTED_AS, INPUT_OP, Node, Port, Tensor, Weight
from partitioner.graph.naming import NamePool
from partitioner.graph.order import ancestors_first, arrange
from partitioner.graph.stored import Attributes

if TYPE_CHECKING:
    import networkx
else:
    networkx = Deferred("networkx")

REGION_OP = "ControlFlow"

Shapes = Mapping[str, Sizes | None]


@dataclass(eq=False)
class Operator:
    """`native` is the format's own record. An operator that `varies` is never a constant.

    `weights` are those inside its loops or branches.
    """

    id: str
    op: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    native: Any = None
    varies: bool = False
    attrs: Attributes = field(default_factory=dict)
    weights: tuple[Weight, ...] = ()

    def sizes(self, shapes: Shapes) -> list[Sizes | None]:
        """Those of its first three inputs and its first output, where they exist and are known."""
        inputs = [*map(shapes.get, self.reads), None, None, None]
        return [*inputs[:3], shapes.get(self.writes[0]) if self.writes else None]


class OperatorGraph:
    def __init__(
        self,
        operators: Sequence[Operator],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        stored: Mapping[str, Weight],
        uncuttable: Collection[str] = (),
    ) -> None:
        """`stored` are tensors held in the file; `uncuttable` ones can cross no boundary."""
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._stored = stored
        self._position = {operator: index for index, operator in enumerate(operators)}
        self._writer = {tensor: op for op in operators for tensor in op.writes}
        self._fed = {port.tensor for port in inputs}
        self._require_sources(operators)
        self._constants = self._find_constants(operators)
        varying = [op for op in operators if op not in self._constants]
        limits.check_node_count(len(varying))
        self._names = NamePool("#")
        self._input_ids = {port.tensor: self._names.take(port.name) for port in inputs}
        self.members = {
            self._names.take(group[0].id): group for group in self._regions(varying, uncuttable)
        }
        # An output that is stored gets a node, so that some stage hands it out.
        for tensor in dict.fromkeys(port.tensor for port in outputs):
            if self.is_constant(tensor):
                self.members[self._names.take(tensor)] = [
                    Operator(tensor, "Constant", (), (tensor,))
                ]

    def _require_sources(self, operators: Sequence[Operator]) -> None:
        wanted = [t for op in operators for t in op.reads] + [p.tensor for p in self.outputs]
        sources = {*self._writer, *self._fed, *self._stored}
        for tensor in wanted:
            if tensor not in sources:
                raise StagecutError(
                    "corrupt_file",
                    f"The graph reads the tensor '{tensor}', which nothing produces. The file is "
                    "truncated or corrupt: download or export it again.",
                )

    def _find_constants(self, operators: Sequence[Operator]) -> set[Operator]:
        """Whatever no input, random operator or output's producer reaches."""
        readers: dict[str, list[Operator]] = {}
        for operator in operators:
            for tensor in operator.reads:
                readers.setdefault(tensor, []).append(operator)
        pending = [op for op in operators if op.varies]
        pending += [self._writer[p.tensor] for p in self.outputs if p.tensor in self._writer]
        pending += [op for tensor in self._fed for op in readers.get(tensor, ())]
        constants = set(operators)
        while pending:
            operator = pending.pop()
            if operator in constants:
                constants.remove(operator)
                pending += [op for tensor in operator.writes for op in readers.get(tensor, ())]
        return constants

    def _regions(
        self, varying: list[Operator], uncuttable: Collection[str]
    ) -> list[list[Operator]]:
        """An uncuttable edge counts in both directions, so each region is one strong component."""
        if not uncuttable:
            return [[operator] for operator in varying]
        edges = networkx.DiGraph()
        edges.add_nodes_from(varying)
        for reader in varying:
            for tensor in reader.reads:
                writer = self._writer.get(tensor)
                if writer is not None and writer not in self._constants:
                    edges.add_edge(writer, reader)
                    if tensor in uncuttable:
                        edges.add_edge(reader, writer)
        components = networkx.strongly_connected_components(edges)
        groups = [sorted(component, key=self._position.__getitem__) for component in components]
        return sorted(groups, key=lambda group: self._position[group[0]])

    def is_constant(self, tensor: str) -> bool:
        if tensor in self._fed:
            return False
        return tensor not in self._writer or self._writer[tensor] in self._constants

    def _constants_behind(self, group: Iterable[Operator]) -> list[Operator]:
        def parents(operator: Operator) -> list[Operator]:
            writers = (self._writer.get(tensor) for tensor in operator.reads)
            return [writer for writer in writers if writer in self._constants and writer]

        return ancestors_first((parent for op in group for parent in parents(op)), parents)

    def operators_of(
        self, node_ids: Iterable[str], constants_of: Iterable[Operator] = ()
    ) -> list[Operator]:
        """The file's operators in some nodes, after the constants that they need."""
        members = (operator for node_id in node_ids for operator in self.members.get(node_id, ()))
        stored = [operator for operator in members if operator.native is not None]
        return [*self._constants_behind([*stored, *constants_of]), *stored]

    @cached_property
    def visible(self) -> set[str]:
        """The tensors that enter the model, pass between its nodes, or leave it."""
        between = {t for group in self.members.values() for t in self._outer_reads(group)}
        return between | {port.tensor for port in (*self.inputs, *self.outputs)}

    def _outer_reads(self, group: list[Operator]) -> list[str]:
        inner = {tensor for operator in group for tensor in operator.writes}
        reads = (t for operator in group for t in operator.reads)
        return list(dict.fromkeys(t for t in reads if t not in inner and not self.is_constant(t)))

    def nodes(
        self, tensors: Mapping[str, Tensor], flops: Callable[[Operator, Shapes], int]
    ) -> tuple[Node, ...]:
        """`tensors` describes at least the visible tensors."""
        shapes = {key: tensor.example for key, tensor in tensors.items()}
        nodes = [Node(key, INPUT_OP, (), (tensors[t],)) for t, key in self._input_ids.items()]
        for node_id, group in self.members.items():
            needed = [*self._constants_behind(group), *group]
            touched = dict.fromkeys(t for op in needed for t in (*op.reads, *op.writes))
            stored = [self._stored[t] for t in touched if t in self._stored]
            whole = len(group) > 1
            nodes.append(
                Node(
                    node_id,
                    REGION_OP if whole else group[0].op,
                    tuple(self._outer_reads(group)),
                    tuple(tensors[t] for op in group for t in op.writes if t in self.visible),
                    (*stored, *(weight for op in needed for weight in op.weights)),
                    sum(flops(operator, shapes) for operator in group),
                    group[0].id.rpartition("/")[0].strip("/"),
                    _region_attributes(group) if whole else self._attributes(group[0], tensors),
                )
            )
        return arrange(nodes, self.outputs)

    def _attributes(self, operator: Operator, tensors: Mapping[str, Tensor]) -> Attributes:
        """A lookup in a stored table bounds the indices that a sample may hold."""
        if operator.op.lower() in ("gather", "gatherv2") and operator.reads:
            table = tensors.get(operator.reads[0])
            if table and table.example and self.is_constant(table.id):
                return {**operator.attrs, "vocabulary": table.example[0]}
        return operator.attrs


def _region_attributes(group: Sequence[Operator]) -> Attributes:
    attrs = {key: value for key, value in group[0].attrs.items() if key == EXPORTED_AS}
    attrs["operators"] = sum(operator.attrs.get("operators", 1) for operator in group)
    is_random = any(operator.attrs.get("random") for operator in group)
    return {**attrs, "random": True} if is_random else attrs


_MOVES_DATA = (
    *("reshape", "identity", "squeeze", "expanddims", "transpose", "concat", "slice", "split"),
    *("pack", "gather", "pad", "cast", "shape", "flatten", "tile", "depthtospace", "spacetodepth"),
    *("noop", "assert", "dropout", "embeddinglookup", "fill", "onehot"),
)


def plain_flops(operator: Operator, shapes: Shapes) -> int:
    """For an operator without a formula of its own: one operation for each element."""
    name = operator.op.replace("_", "").lower()
    if any(word in name for word in _MOVES_DATA):
        return 0
    first, _, _, output = operator.sizes(shapes)
    return max((math.prod(size) for size in (first, output) if size is not None), default=0)


def product_flops(output: Sequence[int] | None, depth: Sequence[int] | None) -> int:
    """For convolutions and matrix products: `depth` multiply-adds for each output element."""
    return 0 if output is None or depth is None else 2 * math.prod(output) * math.prod(depth)
