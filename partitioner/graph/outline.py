"""A graph as people think of it: blocks within blocks, kinds of node, and named dimensions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from partitioner.errors import StagecutError
from partitioner.graph.naming import NamePool
from partitioner.graph.outlining.axes import Names, name_dimensions
from partitioner.graph.outlining.kinds import Kinds
from partitioner.graph.outlining.links import Links
from partitioner.graph.outlining.scopes import named_paths
from partitioner.graph.outlining.spans import Span
from partitioner.graph.outlining.tree import find_blocks
from partitioner.graph.stored import BlockDict, NodeKind, OutlineDict
from partitioner.wording import name_some

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph

# Before the name of a block, where a node has that name and ends elsewhere.
_NOT_THE_NODE = "block:"


@dataclass(frozen=True, slots=True)
class Block:
    """It holds `Outline.order[start:end]`. `parent` is an index of `Outline.blocks`.

    Neighbours that repeat one structure share a `series`.
    """

    name: str
    label: str
    start: int
    end: int
    parent: int | None
    series: str | None

    def to_dict(self) -> BlockDict:
        return {
            "name": self.name,
            "label": self.label,
            "start": self.start,
            "end": self.end,
            "parent": self.parent,
            "series": self.series,
        }


class Outline:
    """`order` holds indexes of `Graph.nodes`, each after its parents, and keeps blocks together.

    A block comes before those within it. If there are any, the outermost cover the whole order.
    """

    def __init__(self, graph: "Graph") -> None:
        self._graph, self._links = graph, Links(graph)
        self._kinds = Kinds(self._links)
        self._paths = named_paths(self._links)
        self._rows, root = find_blocks(self._links, self._kinds.kinds, self._paths)
        # For each operation, and for the end, its position with the inputs that it reads first.
        self.order, self._positions = self._with_inputs()
        self.blocks = self._flattened(root)

    def _with_inputs(self) -> tuple[tuple[int, ...], list[int]]:
        nodes = self._graph.nodes
        indexes = [index for index, node in enumerate(nodes) if not node.is_input]
        waiting = {t.id: i for i, node in enumerate(nodes) if node.is_input for t in node.outputs}
        order: list[int] = []
        positions, placed = [], set()
        for row in self._rows:
            positions.append(len(order))
            for key in nodes[indexes[row]].reads:
                if key in waiting and waiting[key] not in placed:
                    placed.add(waiting[key])
                    order.append(waiting[key])
            order.append(indexes[row])
        unread = sorted(set(range(len(nodes))).difference(order))
        positions = [0, *(position + len(unread) for position in positions[1:]), len(nodes)]
        return (*unread, *order), positions

    def _flattened(self, root: Span) -> tuple[Block, ...]:
        graph, positions = self._graph, self._positions
        taken = {*graph.by_id, *graph.aliases, *(marker.name for marker in graph.markers)}
        names = NamePool("#")
        blocks: list[Block] = []
        pending: list[tuple[Span, int | None]] = [(span, None) for span in root.children[::-1]]
        while pending:
            span, parent = pending.pop()
            name = names.take(span.name)
            while name in taken and not self._cuts_as_node(name, span.end):
                name = names.take(_NOT_THE_NODE + name)
            pending += [(child, len(blocks)) for child in span.children[::-1]]
            start, end = positions[span.start], positions[span.end]
            blocks.append(Block(name, span.label, start, end, parent, span.series))
        return tuple(blocks)

    def _cuts_as_node(self, name: str, count: int) -> bool:
        """Whether this node and its ancestors are the first `count` operations."""
        last = count - 1
        is_last = self._links.nodes[self._rows[last]].id == name
        return is_last and (not last or self._all_read_by[last - 1] <= last)

    @cached_property
    def _all_read_by(self) -> list[int]:
        """For each operation, the place by which it and all before it have been read."""
        place = {row: index for index, row in enumerate(self._rows)}
        readers = self._links.readers
        firsts = (min(map(place.__getitem__, readers[r]), default=len(place)) for r in self._rows)
        return list(accumulate(firsts, max))

    @cached_property
    def kinds(self) -> tuple[NodeKind, ...]:
        """For each of `Graph.nodes`."""
        own = iter(self._kinds.kinds)
        return tuple("input" if node.is_input else next(own) for node in self._graph.nodes)

    @cached_property
    def dimensions(self) -> dict[str, Names]:
        """By tensor, a name or None for each axis. Tensors without any name are left out."""
        return name_dimensions(self._graph, self._kinds)

    @cached_property
    def ends(self) -> dict[int, Block]:
        """The outermost block that ends at each position of `order`, but for the model's end."""
        outermost = {block.end: block for block in reversed(self.blocks)}
        return {end: outermost[end] for end in sorted(outermost) if end < len(self.order)}

    def nodes_before(self, position: int) -> list[str]:
        """The ids of the nodes that a cut at this position of `order` places."""
        return [self._graph.nodes[index].id for index in self.order[:position]]

    def name_of_cut(self, node_ids: Iterable[str]) -> str | None:
        """The block at whose end these nodes stop. Model inputs may be among them or not."""
        by_id, nodes = self._graph.by_id, self._links.nodes
        placed = {key for key in node_ids if not by_id[key].is_input}
        block = self.ends.get(self._positions[len(placed)])
        if block and all(nodes[row].id in placed for row in self._rows[: len(placed)]):
            return block.name
        return None

    def end_of(self, name: str) -> int | None:
        """The position at which a block ends, by its name, the end of its name, or its label.

        Scopes that are not shown, such as one around nearly everything, count too.
        """
        if name in self._named_ends:
            return self._named_ends[name]
        wanted = name.strip("/")
        endings = (f"/{wanted}", f".{wanted}")
        found = {
            key: end
            for key, end in self._named_ends.items()
            if key == wanted or key.endswith(endings)
        }
        found = found or {block.name: block.end for block in self.blocks if block.label == name}
        if len(set(found.values())) > 1:
            raise StagecutError(
                "ambiguous_block",
                f"'{name}' could mean any of {len(found)} blocks: {name_some(list(found), 3)}. "
                "Give the whole name of one.",
            )
        return next(iter(found.values()), None)

    @cached_property
    def _named_ends(self) -> dict[str, int]:
        ends = {
            scope: self._positions[place + 1]
            for place, row in enumerate(self._rows)
            for scope in self._paths[row]
        }
        return ends | {block.name: block.end for block in self.blocks}

    def to_dict(self) -> OutlineDict:
        return {
            "order": list(self.order),
            "kinds": list(self.kinds),
            "blocks": [block.to_dict() for block in self.blocks],
            "dimensions": {key: list(names) for key, names in self.dimensions.items()},
        }
