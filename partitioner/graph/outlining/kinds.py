"""What each node does, in the same words for every format."""

import re
from functools import lru_cache

from partitioner.graph.naming import plain_op
from partitioner.graph.outlining.links import Links
from partitioner.graph.stored import NodeKind

# The kinds that a block is built around.
HEAVY = frozenset({"convolution", "matrix", "attention", "recurrent"})

# Each matches the whole of a `plain_op`, and the first that does counts.
_PATTERNS: dict[NodeKind, str] = {
    "attention": r".*attention.*",
    "recurrent": r".*(lstm|gru|rnn).*|bidirectional",
    "shape": r"shapen?|size|rank|cast|castlike|range|arange|constantofshape|fill|zeroslike"
    r"|oneslike|broadcastargs",
    "convolution": r"(?!convert).*conv(?!ert).*",
    "matrix": r".*(matmul|gemm|dense|einsum).*|fullyconnected|dot|tensordot|linear",
    "embedding": r".*embedding(lookup|bag)?(?<!rotaryembedding)|embedlayernormalization",
    "normalisation": r".*norm(ali[sz]ation|ali[sz]e)?(v\d)?|lrn",
    "pooling": r".*pool.*|roialign",
    "activation": r".*(relu|gelu|softmax|sigmoid|swish).*|[sc]?elu|silu|mish|tanh|logistic|erfc?"
    r"|softplus|softsign|activation|clip|clipbyvalue",
    "layout": r"reshape|flatten|(un)?squeeze|expand(dims)?|transpose|permute|(swap|move)ax[ei]s"
    r"|concat(enat(e|ion)|v2)?|(strided)?slice|getitem|slicingoplambda|splitv?|(un)?(pack|stack)"
    r"|(resource)?gather.*|take.*|scatter.*|.*pad(v2|ding\dd)?|cropping\dd|tile|repeat(vector)?"
    r"|broadcastto|depthtospace|spacetodepth|(spacetobatch|batchtospace)(nd)?|upsampling\dd"
    r"|resiz.*|reverse.*|flip|roll|trilu|identityn?|.*dropout.*|stopgradient",
    "arithmetic": r"(bias)?add(v2|n)?|sub(tract)?|mul(tiply)?|(real|floor|true)?div(ide)?|neg"
    r"|negative|pow(er)?|r?sqrt|square(ddifference)?|exp|log|abs|sign|sin|cos|floor|ceil|round"
    r"|(floor)?mod|reciprocal|(reduce)?(mean|sum|max|min|prod|all|any|l1|l2)|(max|min)imum|average"
    r"|cumsum|arg(max|min)|(not)?equal|(less|greater)(or)?(equal)?|(logical)?(and|or|not|xor)"
    r"|where|select(v2)?|isnan|onehot|rescaling|rotaryembedding|(dynamic|de)?quantize(linear)?",
}
_TAKES_SIZE = ("shape", "shapen", "size", "rank")
_MEANS = ("reducemean", "mean")
_SQUARES = ("pow", "power", "square", "squareddifference", "mul", "multiply")
_PRODUCTS = ("mul", "multiply")
_SCALINGS = (*_PRODUCTS, "div", "realdiv", "truedivide", "reciprocal")
_DIFFERENCES = ("sub", "subtract")
_OFFSETS = ("add", "addv2", *_DIFFERENCES)
# How far a formula that is written out reaches from its telling operator.
_REACH = 8


@lru_cache(maxsize=1024)
def _of_op(op: str) -> tuple[str, NodeKind]:
    plain = plain_op(op)
    matching = (kind for kind, pattern in _PATTERNS.items() if re.fullmatch(pattern, plain))
    return plain, next(matching, "other")


def _pools(links: Links, row: int) -> bool:
    """A mean that leaves one value for each channel of a picture."""
    node = links.nodes[row]
    if not (node.reads and node.outputs):
        return False
    given, made = links.graph.tensors[node.reads[0]].example or (), node.outputs[0].elements
    return len(given) == 4 and made in (given[0] * given[1], given[0] * given[3])


class Kinds:
    """`ops` are plain, and both lists follow `Graph.operations`."""

    def __init__(self, links: Links) -> None:
        self._nodes, self._parents, self._readers = links.nodes, links.parents, links.readers
        named = [_of_op(node.op) for node in links.nodes]
        self.ops = [op for op, _ in named]
        self.kinds = [kind for _, kind in named]
        self._mark_sizes_and_lookups()
        for row, (op, kind) in enumerate(named):
            if op in ("sqrt", "rsqrt"):
                self._mark_normalisation(row)
            elif op == "softmax":
                self._mark_attention(row)
            elif op in _MEANS and self.kinds[row] == kind and _pools(links, row):
                self.kinds[row] = "pooling"
            elif kind == "activation":
                self._mark_gate(row)

    def _mark_sizes_and_lookups(self) -> None:
        sizes: set[str] = set()
        for row, node in enumerate(self._nodes):
            is_derived = bool(node.reads) and sizes.issuperset(node.reads)
            if "vocabulary" in node.attrs and self.kinds[row] == "layout":
                is_table = any(len(tensor.example or ()) > 1 for tensor in node.outputs)
                if is_table and node.outputs[0].dtype not in ("int32", "int64", "bool"):
                    self.kinds[row] = "embedding"
                    continue
            if (is_derived or self.ops[row] in _TAKES_SIZE) and all(
                tensor.elements <= _REACH or "float" not in tensor.dtype for tensor in node.outputs
            ):
                self.kinds[row] = "shape"
                sizes.update(tensor.id for tensor in node.outputs)

    def _before(self, row: int, ops: tuple[str, ...]) -> int | None:
        return next((parent for parent in self._parents[row] if self.ops[parent] in ops), None)

    def _only_reader(self, row: int) -> int | None:
        readers = self._readers[row]
        return readers[0] if len(readers) == 1 else None

    def _mark(self, rows: list[int], kind: NodeKind) -> None:
        for row in rows:
            self.kinds[row] = kind

    def _mark_normalisation(self, root: int) -> None:
        """The root of a mean of squares, with the centring before it and the scaling after."""
        found = self._back_to_means(root)
        means = [row for row in found if self.ops[row] in _MEANS]
        squares = [row for mean in means if (row := self._before(mean, _SQUARES)) is not None]
        if not squares:
            return
        for square in squares:
            centring = self._before(square, _DIFFERENCES)
            found.add(square)
            for row in (square,) if centring is None else (square, centring):
                held = self._before(row, ("stopgradient",))
                mean = self._before(row if held is None else held, _MEANS)
                if mean is not None:
                    found |= {row, mean} if held is None else {row, held, mean}
        pending = list(found)
        while pending:
            for row in self._readers[pending.pop()]:
                if row not in found and self._continues_normalisation(row, found):
                    found.add(row)
                    pending.append(row)
        self._mark(list(found), "normalisation")

    def _back_to_means(self, root: int) -> set[int]:
        """With the arithmetic on the way. Nothing, if the root is of anything else."""
        found, pending = {root}, [root]
        while pending:
            for row in self._parents[pending.pop()]:
                if self.kinds[row] not in ("arithmetic", "activation") or len(found) > _REACH:
                    return set()
                if row not in found and self.ops[row] not in _MEANS:
                    pending.append(row)
                found.add(row)
        return found

    def _continues_normalisation(self, row: int, found: set[int]) -> bool:
        op, parents = self.ops[row], self._parents[row]
        if op not in (*_SCALINGS, *_OFFSETS, "cast"):
            return False
        others = [parent for parent in parents if parent not in found]
        # What is normalised may be centred and scaled. A sum with it is a residual connection.
        is_step = op in _SCALINGS or (op in _DIFFERENCES and self._before(row, _MEANS) is not None)
        return not others or (is_step and not found.isdisjoint(self._readers[others[0]]))

    def _mark_attention(self, softmax: int) -> None:
        """From a product of two activations, through the softmax, to another."""
        back = self._to_product(softmax, self._parents)
        if back and (on := self._to_product(softmax, self._readers)):
            self._mark([*back, *on], "attention")

    def _to_product(self, start: int, neighbours: list[list[int]]) -> list[int]:
        paths, seen = [[start]], {start}
        for _ in range(_REACH):
            longer = []
            for path in paths:
                for row in neighbours[path[-1]]:
                    kind = self.kinds[row]
                    if kind == "matrix" and len(self._nodes[row].reads) > 1:
                        return [*path, row]
                    is_light = kind in ("arithmetic", "layout", "activation")
                    if row not in seen and (is_light or self.ops[row] == "cast"):
                        seen.add(row)
                        longer.append([*path, row])
            paths = longer
        return []

    def _mark_gate(self, gate: int) -> None:
        """GELU, SiLU and their kin, written out: a value times a function of itself."""
        after = [gate]
        while len(self._nodes[after[-1]].reads) == 1:
            reader = self._only_reader(after[-1])
            if reader is None or self.kinds[reader] != "arithmetic":
                return
            after.append(reader)
        if len(after) == 1 or self.ops[after[-1]] not in _PRODUCTS:
            return
        other = next((row for row in self._parents[after[-1]] if row not in after), None)
        if other is None:
            return
        before = self._back_to(gate, other)
        if before is None and self._scales(other) and self._parents[other]:
            before = self._back_to(gate, self._parents[other][0])
            after.append(other)
        if before is not None:
            last = self._only_reader(max(after))
            halved = [last] if last is not None and self._scales(last) else []
            self._mark([*before, *after, *halved], "activation")

    def _scales(self, row: int) -> bool:
        node = self._nodes[row]
        return self.ops[row] in _SCALINGS and len(node.reads) == 1 and node.params <= 1

    def _back_to(self, gate: int, source: int) -> list[int] | None:
        """The arithmetic between the two, if there is nothing else."""
        found: list[int] = []
        pending = list(self._parents[gate])
        while pending:
            row = pending.pop()
            if row != source and row not in found:
                is_plain = self.kinds[row] == "arithmetic" and self._parents[row]
                if not is_plain or len(found) == _REACH:
                    return None
                found.append(row)
                pending += self._parents[row]
        return found
