"""A figure of each node, as a table for all runs of parts."""

import numpy as np

from partitioner.graph.columns import Floats, Rows


class Parts:
    def __init__(self, part_of: np.ndarray) -> None:
        """`part_of` follows `Graph.operations`."""
        self.part_of, self.count = part_of, int(part_of.max()) + 1

    def sums(self, values: Floats) -> Floats:
        own = np.bincount(self.part_of, values, self.count)
        table: Floats = np.triu(own.cumsum()[None] - (own.cumsum() - own)[:, None])
        return table

    def largest(self, values: Floats) -> Floats:
        own = np.zeros(self.count)
        np.maximum.at(own, self.part_of, values)
        return np.maximum.accumulate(np.triu(np.tile(own, (self.count, 1))), axis=1)

    def hold_any(self, rows: Rows) -> np.ndarray:
        return self.sums(np.bincount(rows, minlength=len(self.part_of)).astype(float)) > 0

    @staticmethod
    def at_ends(crossing: Floats) -> Floats:
        """What enters and leaves, from what passes before each part and after the last."""
        return crossing[:-1, None] + crossing[None, 1:]
