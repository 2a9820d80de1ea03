"""Pairs of nodes that a runtime runs as one kernel, and that automatic cuts keep together."""

from collections.abc import Iterator

from partitioner.graph.graph import Graph, Node

Pair = tuple[str, str]

_FOLDED_INTO_PARENT = (
    *("batchnormalization", "fusedbatchnormv3", "biasadd"),
    *("relu", "relu6", "activation", "clip"),
)
QUANTISE_OP = "QuantizeLinear"
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")
# What turns an integer product back into floats: a cast, the scale, and the bias.
_RESCALING = ("Cast", "Mul", "Add")
# The steps of a GELU or a layer normalisation that an exporter has written out.
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Tanh", "ReduceMean")


def fused_pairs(graph: Graph) -> Iterator[Pair]:
    """A cut between these only costs time."""
    for node in graph.operations:
        if parent := _folded_into(graph, node):
            yield parent, node.id


def quantised_pairs(graph: Graph) -> Iterator[Pair]:
    """A cut between these changes the result: apart, they run in floats and round otherwise."""
    if not any(node.op.endswith(QUANTISE_OP) for node in graph.operations):
        return
    for node in graph.operations:
        if node.op == QUANTISE_OP:
            for parent in (graph.by_id[key] for key in graph.parents(node)):
                if not parent.is_input:
                    yield parent.id, node.id
                if before := _folded_into(graph, parent):
                    yield before, parent.id
        elif node.op == "DequantizeLinear":
            # A later stage can do without it, since the ONNX cutter gives that one its own.
            yield from ((node.id, reader.id) for reader in _readers(graph, node)[:1])
        elif node.op == "DynamicQuantizeLinear":
            yield from ((node.id, reader.id) for reader in _readers(graph, node))
        elif node.op in _INTEGER_PRODUCTS:
            yield from _rescaling(graph, node)
        elif node.op in _ARITHMETIC:
            # Unfused, these differ in the last bit, which the next quantisation can make a step.
            readers = _readers(graph, node)
            for reader in readers:
                if reader.op == "Pow" or (len(readers) == 1 and reader.op in _ARITHMETIC):
                    yield node.id, reader.id


def _folded_into(graph: Graph, node: Node) -> str | None:
    if node.op.lower() not in _FOLDED_INTO_PARENT:
        return None
    parents = graph.parents(node)
    if len(parents) != 1 or graph.by_id[parents[0]].is_input:
        return None
    return parents[0] if len(graph.consumers[node.reads[0]]) == 1 else None


def _rescaling(graph: Graph, node: Node) -> Iterator[Pair]:
    for op in _RESCALING:
        readers = _readers(graph, node)
        if [reader.op for reader in readers] != [op]:
            return
        yield node.id, readers[0].id
        node = readers[0]


def _readers(graph: Graph, node: Node) -> list[Node]:
    return [reader for tensor in node.outputs for reader in graph.consumers[tensor.id]]
