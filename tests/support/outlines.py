"""What must hold of any outline."""

from itertools import pairwise

from partitioner import Plan


def children(graph, name=None):
    blocks = graph.outline.blocks
    parent = next((index for index, block in enumerate(blocks) if block.name == name), None)
    assert (parent is None) == (name is None)
    return [block for block in blocks if block.parent == parent]


def labels(graph, name=None):
    return [block.label for block in children(graph, name)]


def members(graph, block):
    """The ids of its operations."""
    nodes = (graph.nodes[index] for index in graph.outline.order[block.start : block.end])
    return [node.id for node in nodes if not node.is_input]


def check_outline(graph):
    outline, nodes = graph.outline, graph.nodes
    assert sorted(outline.order) == list(range(len(nodes)))
    assert [kind == "input" for kind in outline.kinds] == [node.is_input for node in nodes]
    position = {nodes[index].id: place for place, index in enumerate(outline.order)}
    for node in nodes:
        assert all(position[parent] < position[node.id] for parent in graph.parents(node))

    blocks = outline.blocks
    assert len({block.name for block in blocks}) == len(blocks)
    for index, block in enumerate(blocks):
        assert block.label
        assert members(graph, block)
        if block.parent is not None:
            around = blocks[block.parent]
            assert block.parent < index
            assert around.start <= block.start < block.end <= around.end
            assert (around.start, around.end) != (block.start, block.end)
    for parent in {block.parent for block in blocks}:
        siblings = [block for block in blocks if block.parent == parent]
        assert all(before.end <= after.start for before, after in pairwise(siblings))
        if parent is None:
            assert sum(block.end - block.start for block in siblings) == len(nodes)

    for block in blocks:
        if block.end < len(nodes):
            placed = Plan.from_cuts(graph, [block.name]).stages[0].nodes
            assert set(placed) == set(outline.nodes_before(block.end))
            assert outline.name_of_cut(placed) == outline.ends[block.end].name
    for key, names in outline.dimensions.items():
        tensor = graph.tensors[key]
        assert len(names) == len(tensor.example or tensor.shape)
