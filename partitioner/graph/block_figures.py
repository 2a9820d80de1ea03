"""What each block holds, and what a cut at its end would send."""

from typing_extensions import TypedDict

from partitioner.graph.graph import Graph


class CrossingTensor(TypedDict):
    """Each axis of `shape` is a dimension's name, or else its size in the example."""

    id: str
    shape: list[int | str | None] | None
    dtype: str
    bytes: int | None


class BlockFigures(TypedDict):
    """`parent` is the name of the block around it. `nodes` does not count the inputs of a state.

    A tied weight counts in each block that reads it. Model inputs and state cross no cut.
    """

    name: str
    label: str
    parent: str | None
    series: str | None
    nodes: int
    params: int
    flops: int
    crossing: list[CrossingTensor]


def block_figures(graph: Graph) -> list[BlockFigures]:
    outline, crossing = graph.outline, _crossing(graph)
    fed_back = {graph.producers[state.input].id for state in graph.state}
    figures: list[BlockFigures] = []
    for block in outline.blocks:
        nodes = [graph.nodes[index] for index in outline.order[block.start : block.end]]
        figures.append(
            {
                "name": block.name,
                "label": block.label,
                "parent": None if block.parent is None else outline.blocks[block.parent].name,
                "series": block.series,
                "nodes": sum(node.id not in fed_back for node in nodes),
                "params": sum({w.id: w.count for node in nodes for w in node.weights}.values()),
                "flops": sum(node.flops for node in nodes),
                "crossing": [_described(graph, key) for key in crossing.get(block.end, ())],
            }
        )
    return figures


def _crossing(graph: Graph) -> dict[int, list[str]]:
    """At each block's end, the largest first."""
    outline = graph.outline
    unread: dict[str, int] = {}
    found = {}
    for position, index in enumerate(outline.order, 1):
        node = graph.nodes[index]
        for key in node.reads:
            if key in unread:
                unread[key] -= 1
                if not unread[key]:
                    del unread[key]
        for tensor in () if node.is_input else node.outputs:
            if readers := graph.consumers[tensor.id]:
                unread[tensor.id] = len(readers)
        if position in outline.ends:
            found[position] = sorted(unread, key=lambda key: -graph.tensors[key].nbytes)
    return found


def _described(graph: Graph, key: str) -> CrossingTensor:
    tensor = graph.tensors[key]
    sizes = tensor.shape if tensor.example is None else tensor.example
    shape: list[int | str | None] | None = None if sizes is None else list(sizes)
    if shape and (names := graph.outline.dimensions.get(key)):
        shape = [name or size for name, size in zip(names, shape, strict=True)]
    size = None if tensor.example is None else tensor.nbytes
    return {"id": key, "shape": shape, "dtype": tensor.dtype, "bytes": size}
