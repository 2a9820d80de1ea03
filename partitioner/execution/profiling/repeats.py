"""Divides a large model into segments, and finds those that repeat, so that few need timing."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.graph import EXPORTED_AS, Graph, Node
from partitioner.plan.fusion import fused_pairs, quantised_pairs

MOST_SEGMENTS = 12
# Timed in turn, weights of this size come from memory, as the whole model's do, and not a cache.
BEYOND_CACHES_BYTES = 256e6
# A node that touches less only keeps count of sizes, and makes no block differ from the next.
_TRIVIAL_BYTES = 1024
# A table of which a row is looked up takes less of the time, and is not worth sending.
_NEGLIGIBLE_SHARE = 0.002
_MOST_STARTS_TRIED = 24


@dataclass(frozen=True)
class Kind:
    """Segments that do the same work, as ranges of `Graph.operations`."""

    segments: list[range]
    timed: list[range]


def find_kinds(graph: Graph, seconds: Floats, weights: Floats, most_bytes: float) -> list[Kind]:
    """`seconds` are rough. A segment has up to `most_bytes` of `weights`, if it can be cut so."""
    signatures = [_signature(graph, node) for node in graph.operations]
    is_open = _open_cuts(graph)
    most_seconds = seconds.sum() / MOST_SEGMENTS
    is_table = (weights > weights.sum() / 100) & (seconds < _NEGLIGIBLE_SHARE * seconds.sum())
    tables = {*np.flatnonzero(is_table).tolist(), *(np.flatnonzero(is_table) + 1).tolist()}
    loads = np.stack([seconds / most_seconds, weights / most_bytes], axis=1)

    def divided(starts: Sequence[int]) -> list[list[range]]:
        cuts = sorted(cut for cut in {0, *starts, *tables, len(seconds)} if is_open[cut])
        alike = defaultdict(list)
        for block in pairwise(cuts):
            for segment in _shortened(range(*block), is_open, loads):
                alike[tuple(filter(None, signatures[segment.start : segment.stop]))].append(segment)
        return list(alike.values())

    def expense(kinds: list[list[range]]) -> float:
        """What has to be sent, and a little for each cut, which costs time that the model lacks."""
        distinct = sum(weights[segments[0]].sum() for segments in kinds)
        return float(distinct / max(1, weights.sum()) + sum(map(len, kinds)) / 2000)

    kinds = min(map(divided, [[], *_block_starts(signatures, weights)]), key=expense)
    repeated = sum(weights[s].sum() for segments in kinds if len(segments) > 1 for s in segments)
    share = min(1, BEYOND_CACHES_BYTES / max(1, repeated))
    found = []
    for segments in kinds:
        rows = np.concatenate(segments)
        is_idle = is_table[rows].any() and seconds[rows].sum() < _NEGLIGIBLE_SHARE * seconds.sum()
        count = 0 if is_idle else int(np.ceil(share * len(segments)))
        # The middle ones, since the first and last have odds and ends.
        first = (len(segments) - count) // 2
        found.append(Kind(segments, segments[first : first + count]))
    return found


def _signature(graph: Graph, node: Node) -> Hashable:
    read = [graph.tensors[key] for key in node.reads]
    if node.weight_bytes + node.output_bytes + sum(t.nbytes for t in read) < _TRIVIAL_BYTES:
        return None
    # A last block leaves out the further outputs that no other reads.
    tensors = [(tensor.dtype, tensor.example) for tensor in (*read, *node.outputs[:1])]
    settings = {key: value for key, value in node.attrs.items() if key != EXPORTED_AS}
    return repr((node.op, tensors, [weight.nbytes for weight in node.weights], settings))


def _open_cuts(graph: Graph) -> np.ndarray:
    """For the cut before each node, and for the end."""
    is_open = np.ones(len(graph.operations) + 1, bool)
    for tie in (*graph.state_groups, *fused_pairs(graph), *quantised_pairs(graph)):
        rows = graph.columns.rows(tie)
        is_open[rows.min() + 1 : rows.max() + 1] = False
    return is_open


def _block_starts(signatures: Sequence[Hashable], weights: Floats) -> list[list[int]]:
    """A block may start wherever one kind of node with weights comes again."""
    places = defaultdict(list)
    for row in np.flatnonzero(weights).tolist():
        places[signatures[row]].append(row)
    repeated = [rows for rows in places.values() if len(rows) > 2]
    return sorted(repeated, key=lambda rows: -weights[rows].sum())[:_MOST_STARTS_TRIED]


def _shortened(block: range, is_open: np.ndarray, loads: Floats) -> Iterator[range]:
    """In segments whose `loads` each add up to 1 at most."""
    start, carried = block.start, np.zeros(loads.shape[1])
    for first, end in pairwise(cut for cut in (*block, block.stop) if is_open[cut]):
        load = loads[first:end].sum(axis=0)
        # Light nodes stay with a heavy one, whichever comes first.
        if (carried + load).max() > 1 and min(carried.max(), load.max()) > 0.02:
            yield range(start, first)
            start, carried = first, np.zeros_like(carried)
        carried += load
    yield range(start, block.stop)
