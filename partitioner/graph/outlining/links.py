"""A graph's operations by number, with the edges between them."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph


class Links:
    """Each list follows `Graph.operations`. Model inputs are nobody's parents here."""

    def __init__(self, graph: "Graph") -> None:
        self.graph, self.nodes = graph, graph.operations
        self.parents: list[list[int]] = []
        self.readers: list[list[int]] = [[] for _ in self.nodes]
        # The operation that writes each tensor.
        self.writer: dict[str, int] = {}
        writer, readers = self.writer, self.readers
        for row, node in enumerate(self.nodes):
            parents: list[int] = []
            for key in node.reads:
                parent = writer.get(key)
                if parent is not None and readers[parent][-1:] != [row]:
                    parents.append(parent)
                    readers[parent].append(row)
            self.parents.append(parents)
            for tensor in node.outputs:
                writer[tensor.id] = row
